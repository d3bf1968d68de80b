"""Joins the points of a run's files and attempts into its metrics."""

from __future__ import annotations

from collections.abc import Iterable

from cloudrl.core.metrics.placement import ReadAll, placed
from cloudrl.core.metrics.points import Point, Segment
from cloudrl.core.metrics.writers import is_named, logs_of


def placements(
    segments: Iterable[Segment], read_all: ReadAll
) -> dict[str, dict[str, list[list[Point]]]]:
    """Returns each tag's metrics by name, and each metric's curves as `placed` does.

    A tag has several metrics if different writers logged it over the same steps.
    """
    tags: dict[str, dict[int, dict[str, list[Point]]]] = {}
    for attempt, writer, points in segments:
        writers = tags.setdefault(points[0].metric, {}).setdefault(attempt, {})
        writers.setdefault(writer, []).extend(points)
    return {
        tag: {
            name: [
                curve if name == tag else _named(name, curve) for curve in placed(logs, read_all)
            ]
            for name, logs in _over_attempts(tag, attempts).items()
        }
        for tag, attempts in tags.items()
    }


def _over_attempts(
    tag: str, attempts: dict[int, dict[str, list[Point]]]
) -> dict[str, list[Segment]]:
    found = [logs_of(tag, number, attempts[number]) for number in sorted(attempts)]
    split_names = sorted({name for each in found for name in each} - {tag})
    joined: dict[str, list[Segment]] = {}
    for metrics in found:
        for name, logs in metrics.items():
            if name == tag:  # a short attempt may have heard from only one of the writers
                writer = logs[0].writer
                name = next((each for each in split_names if is_named(each, writer, tag)), tag)
            joined.setdefault(name, []).extend(logs)
    return joined


def _named(name: str, points: list[Point]) -> list[Point]:
    return [point._replace(metric=name) for point in points]
