"""Freezes a project's code and local inputs, so that later edits touch no queued run."""
