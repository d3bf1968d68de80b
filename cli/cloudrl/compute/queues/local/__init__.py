"""The queue that is this machine."""
