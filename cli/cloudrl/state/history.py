"""A run's metrics over all its attempts."""

import logging

from cloudrl.model.merge import merged
from cloudrl.model.points import Point
from cloudrl.store.manifest import RunFiles
from cloudrl.store.metrics import stored_segments
from cloudrl.store.root import Damaged

log = logging.getLogger(__name__)


def history(files: RunFiles, attempts: int, only: str | None = None) -> dict[str, list[Point]]:
    """Reads a run's metrics, each in step order.

    A tag that two writers logged gives two, such as `train/return` and `eval/return`. `only` is
    either's name, or the tag for both.
    """
    return {
        name: points
        for tag, metrics in merged(stored_segments(files, attempts, only)).items()
        for name, points in metrics.items()
        if only in (None, tag, name)
    }


def readable_history(
    files: RunFiles, attempts: int, only: str | None = None
) -> dict[str, list[Point]]:
    """Like `history`, but warns of damage, since one run must not stop an export."""
    try:
        return history(files, attempts, only)
    except Damaged as error:
        log.warning("%s", error)
        return {}
