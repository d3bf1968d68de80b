"""Other tools' files, flags and settings, translated for cloudrl."""
