"""Executes runs in containers on this machine."""
