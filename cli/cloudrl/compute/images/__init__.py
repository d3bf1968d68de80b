"""Building images, naming them by their inputs, and finding them again."""
