"""The records and the store, which the command line and the workers share.

It ships to workers, so it uses only the standard library and boto3, and runs on Python 3.8.
"""
