"""The queue that is a Slurm cluster, used from a login node."""
