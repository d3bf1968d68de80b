"""Holds the code that runs on the cluster. It ships with the runner, and runs on Python 3.8 too."""
