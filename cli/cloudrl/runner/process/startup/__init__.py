"""A folder on the PYTHONPATH of every run, for the modules in it."""
