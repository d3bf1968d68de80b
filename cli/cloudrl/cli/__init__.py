"""The command line: a file a command. Each parses, calls and prints, and imports its work late."""
