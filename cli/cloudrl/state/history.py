"""A run's metrics over all its attempts."""

import logging
from collections.abc import Iterable
from functools import cache

from cloudrl.core.metrics.merge import placements
from cloudrl.core.metrics.points import Point, Segment
from cloudrl.core.records import Run
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import stored_segments
from cloudrl.core.store.root import Damaged

log = logging.getLogger(__name__)


def history(files: RunFiles, attempts: int, only: str | None = None) -> dict[str, list[Point]]:
    """Reads a run's metrics, each in step order.

    A tag that two writers logged gives two, such as `train/return` and `eval/return`. `only` is
    either's name, or the tag for both.
    """
    return _likely(placed_history(files, attempts, only))


def placed_history(
    files: RunFiles, attempts: int, only: str | None = None
) -> dict[str, list[list[Point]]]:
    """Gives each metric's curve as `history` does, and two more if its steps are uncertain.

    They are so if a log counted from 0 again, or went on counting, after a restart. The second
    curve then has the later points as early as they can be, and the third as late.
    """
    return _metrics(stored_segments(files, attempts, only), files, attempts, only)


def timed_history(
    records: ExperimentStore, run: Run, attempts: int, only: str
) -> dict[str, list[Point]]:
    """Like `history`, but each time is the seconds of training, less the waits between attempts."""
    segments = list(stored_segments(RunFiles(records, run), attempts, only))
    shifts, before = {}, 0.0
    for attempt in sorted({segment.attempt for segment in segments}):
        times = [p.time for each in segments if each.attempt == attempt for p in each.points]
        claim = records.claimant(run, attempt)
        began = min(*times, claim.started) if claim else min(times)
        shifts[attempt], before = before - began, before + max(times) - began
    shifted = (
        Segment(attempt, writer, [p._replace(time=p.time + shifts[attempt]) for p in points])
        for attempt, writer, points in segments
    )
    return _likely(_metrics(shifted, RunFiles(records, run), attempts, only))


def _metrics(
    segments: Iterable[Segment], files: RunFiles, attempts: int, only: str | None
) -> dict[str, list[list[Point]]]:
    witnesses = cache(lambda: list(stored_segments(files, attempts)))
    return {
        name: curves
        for tag, metrics in placements(segments, witnesses).items()
        for name, curves in metrics.items()
        if only in (None, tag, name)
    }


def _likely(metrics: dict[str, list[list[Point]]]) -> dict[str, list[Point]]:
    return {name: curves[0] for name, curves in metrics.items()}


def readable_history(
    files: RunFiles, attempts: int, only: str | None = None
) -> dict[str, list[Point]]:
    """Like `history`, but warns of damage, since one run must not stop an export."""
    try:
        return history(files, attempts, only)
    except Damaged as error:
        log.warning("%s", error)
        return {}
