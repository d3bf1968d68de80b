"""Finds experiments and reads what became of each run. Nothing here writes to a store."""
