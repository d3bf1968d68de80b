"""Plans a submission, stages what it needs, and drives its runs as a policy says."""
