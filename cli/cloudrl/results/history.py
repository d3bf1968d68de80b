"""A run's metrics over all its attempts."""

import json
import logging
from collections.abc import Iterable, Iterator

from cloudrl.runner.metrics import Point
from cloudrl.store.layout import METRICS
from cloudrl.store.manifest import RunFiles
from cloudrl.store.root import Damaged

log = logging.getLogger(__name__)


def history(files: RunFiles, attempts: int, only: str | None = None) -> dict[str, list[Point]]:
    """Where an attempt repeats steps, it replaces the earlier ones from its first step on."""
    merged: dict[str, list[Point]] = {}
    for attempt in range(1, attempts + 1):
        for metric, points in _attempt(files, attempt, only).items():
            earlier = merged.get(metric, [])
            merged[metric] = [old for old in earlier if old.step < points[0].step] + points
    return merged


def readable_history(
    files: RunFiles, attempts: int, only: str | None = None
) -> dict[str, list[Point]]:
    """For exports, which one damaged run must not stop."""
    try:
        return history(files, attempts, only)
    except Damaged as error:
        log.warning("%s", error)
        return {}


def _attempt(files: RunFiles, attempt: int, only: str | None) -> dict[str, list[Point]]:
    series: dict[str, list[Point]] = {}
    for line in _whole_lines(files.read(attempt, METRICS)):
        try:
            batch = json.loads(line)
            if only not in (None, batch["metric"]):
                continue
            columns = zip(batch["steps"], batch["values"], batch["times"], strict=True)
            series.setdefault(batch["metric"], []).extend(
                Point(batch["metric"], step, float(value), float(time))
                for step, value, time in columns
            )
        except (ValueError, KeyError, TypeError) as error:
            url = files.backend.url(files.key(f"{attempt}/{METRICS}"))
            raise Damaged(f"{url} is damaged ({error}). Restore it, or delete it.") from error
    return series


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A last line with no end is still being written."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
