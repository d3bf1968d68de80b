"""The points of a run's metrics, and what a metric's name says about it."""
