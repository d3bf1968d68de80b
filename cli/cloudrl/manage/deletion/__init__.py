"""Deletes from a store: runs with `rm`, and unused snapshots and inputs with `gc`."""
