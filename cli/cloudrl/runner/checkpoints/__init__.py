"""Finds a run's checkpoints, scores them, and deletes those that are surely not needed."""
