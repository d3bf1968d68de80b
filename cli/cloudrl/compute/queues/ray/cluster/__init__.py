"""What runs on the cluster. It is shipped with the runner, and keeps to the same Python 3.8."""
