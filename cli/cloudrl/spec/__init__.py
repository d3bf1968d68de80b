"""Reads an experiment from its file and flags, expands it into runs, and snapshots its code."""
