"""A stand-in for AWS on loopback, whose Batch runs real containers. Start at `fixtures`."""
