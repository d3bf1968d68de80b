"""What came of the runs: as data, and as tables."""
