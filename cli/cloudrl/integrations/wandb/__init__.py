"""Weights & Biases: its settings and its key, for scripts that use it."""
