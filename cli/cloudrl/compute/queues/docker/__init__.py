"""The queue of containers on this machine."""
