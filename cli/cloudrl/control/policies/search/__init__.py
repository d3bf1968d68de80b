"""The policy that searches for a script's best parameters."""
