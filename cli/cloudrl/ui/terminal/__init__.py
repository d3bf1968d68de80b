"""Prints runs, searches and reports on a terminal."""
