"""Records and value types that the CLI and workers share. Standard library only."""
