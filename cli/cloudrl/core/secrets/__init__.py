"""Recognises credentials, and finds their values in text."""
