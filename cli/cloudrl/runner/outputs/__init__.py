"""Gets an attempt's files into the store, whatever becomes of the runner."""
