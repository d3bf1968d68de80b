"""Turns the files and flags of `rllib train` into requests. Only `trainer/` imports Ray."""
