"""Holds the modules that every run has on its PYTHONPATH."""
