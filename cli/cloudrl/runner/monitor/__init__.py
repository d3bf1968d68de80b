"""Follows a command while it runs: its metrics, checkpoints and stop rules."""
