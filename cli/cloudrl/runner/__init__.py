"""Supervises one run, the same way on every queue.

This package ships to workers: the standard library and boto3 only, on Python 3.8.
"""
