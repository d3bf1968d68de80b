"""Executes runs on an existing Ray cluster, through its Jobs API."""
