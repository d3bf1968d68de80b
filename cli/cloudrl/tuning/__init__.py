"""Policies that decide which runs are worth making: a search, and seeds in rounds."""
