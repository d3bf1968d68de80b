"""Translates the flags of CleanRL's `submit_exp` and `benchmark`."""
