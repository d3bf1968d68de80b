"""Commands that look after a project and its store: init, doctor, import, pull, rm and gc."""
