"""The experiment spec, and its expansion into runs. No I/O but reading the file."""
