"""A folder on the PYTHONPATH of every run, for the one module in it."""
