"""Looks after a project and its store: init, doctor, list, import, pull, checkout, rm and gc."""
