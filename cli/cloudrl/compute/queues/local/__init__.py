"""Executes runs as processes on this machine."""
