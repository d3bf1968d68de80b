"""What cloudrl remembers, in a folder or in S3. docs/reference/store.md gives the format.

This package ships to workers: the standard library and boto3 only, on Python 3.8.
"""
