"""Runs the real Pulumi engine and OpenTofu against the server. Start at `fixtures`."""
