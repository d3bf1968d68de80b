"""Starts a run's command in its environment, and ends all that it started."""
