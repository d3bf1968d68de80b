"""Scores, statistics and comparisons. Pure once the points are read."""
