"""Reads checkpoints' names, and sorts them into series."""
