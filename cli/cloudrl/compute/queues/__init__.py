"""Where runs execute. Every queue starts the same runner, behind the contract in `base`."""
