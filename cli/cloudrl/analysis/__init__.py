"""Scores runs and compares them. `study.py` reads what is needed, and `build.py` does the rest."""
