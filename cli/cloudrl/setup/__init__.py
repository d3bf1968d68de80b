"""Starts a project, and checks that a machine is ready."""
