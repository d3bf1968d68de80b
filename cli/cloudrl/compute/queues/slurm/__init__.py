"""Executes runs on a Slurm cluster, from one of its login nodes."""
