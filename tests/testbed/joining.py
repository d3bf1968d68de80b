"""Joins points with the general code, which tests hold the runner and the quick reader to."""

from cloudrl.core.metrics.writers import placements


def merged(segments):
    """Returns the likely curve of each metric, by its tag and then its name."""
    segments = list(segments)
    found = placements(segments, lambda: segments)
    return {tag: {name: each[0] for name, each in own.items()} for tag, own in found.items()}
