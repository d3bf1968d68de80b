"""Serves the live page: a watcher keeps a DashboardState current, and a server renders it."""
