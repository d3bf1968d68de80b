"""What became of each run: finding, reading, cancelling and clearing up."""
