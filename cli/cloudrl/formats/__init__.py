"""The files and flags of other launchers, each translated into a `Request`."""
