"""Makes experiments of logs that were written without cloudrl."""
