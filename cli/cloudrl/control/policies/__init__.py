"""Policies tell the controller which runs to start and stop."""
