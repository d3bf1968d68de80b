"""Makes a report's figure and table for a paper."""
