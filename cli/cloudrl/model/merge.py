"""Joins the points of a run's files and attempts into its metrics. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from cloudrl.model.points import Point, Segment
from cloudrl.model.writers import is_named, series_of


def merged(segments: Iterable[Segment]) -> dict[str, dict[str, list[Point]]]:
    """Returns each tag's metrics by name: several if writers logged it over the same steps.

    Where an attempt repeats steps, it replaces the earlier ones from its first step on.
    """
    tags: dict[str, dict[int, dict[str, list[Point]]]] = {}
    for attempt, writer, points in segments:
        writers = tags.setdefault(points[0].metric, {}).setdefault(attempt, {})
        writers.setdefault(writer, []).extend(points)
    return {tag: _over_attempts(tag, attempts) for tag, attempts in tags.items()}


def _over_attempts(tag: str, attempts: dict[int, dict[str, list[Point]]]) -> dict[str, list[Point]]:
    series = {number: series_of(tag, attempts[number]) for number in sorted(attempts)}
    split_names = sorted({name for each in series.values() for name in each} - {tag})
    joined: dict[str, list[Point]] = {}
    for number, metrics in series.items():
        for name, points in metrics.items():
            if name == tag:  # a short attempt may have heard from only one of the writers
                writer = min(attempts[number])
                name = next((each for each in split_names if is_named(each, writer, tag)), tag)
                points = points if name == tag else [p._replace(metric=name) for p in points]
            earlier = joined.get(name, [])
            joined[name] = [old for old in earlier if old.step < points[0].step] + points
    return joined
