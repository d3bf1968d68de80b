"""Joins a run's points into curves, and infers from a metric's name what it measures."""
