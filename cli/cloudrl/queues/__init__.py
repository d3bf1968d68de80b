"""Where runs are made. Every queue starts the same runner, behind the protocol in `base`."""
