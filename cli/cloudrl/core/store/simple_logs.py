"""Joins the logs of one tag in the usual case, where each attempt continues the one before.

A reader of points and the writer of their summary both use it, so they make the same curve.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.extents import END, Extent, starts_again
from cloudrl.core.metrics.files import preferred
from cloudrl.core.metrics.points import Recounted
from cloudrl.core.store.metrics import Source


def by_attempt(sources: Iterable[Source]) -> list[tuple[int, list[Source]]]:
    return sorted(group_by(sources, lambda source: source.attempt).items())


def kept_counts(
    steps: Mapping[Source, Any], is_ordered: Callable[[Any], bool]
) -> dict[Source, int] | None:
    """Returns how many of its first points each log gives the curve, or None in another case."""
    kept: dict[Source, int] = {}
    for _, sources in by_attempt(steps):
        writers = preferred(source.writer for source in sources)
        source, *others = (source for source in sources if source.writer in writers)
        new = steps[source]
        if others or source.kind is Recounted or not is_ordered(new):
            return None
        earlier = [step for each, count in kept.items() for step in steps[each][: min(count, END)]]
        if earlier and starts_again(_head(source, earlier), _head(source, new)):
            return None
        kept = {each: bisect_left(steps[each], new[0], 0, count) for each, count in kept.items()}
        kept[source] = len(new)
    return {source: count for source, count in kept.items() if count}


def _head(source: Source, steps: Any) -> Extent:
    return Extent.of(source.segment((step, 0, 0) for step in steps[:END]).points)


def time_shifts(
    times: Mapping[Source, tuple[float, float]], started: Mapping[int, float]
) -> dict[int, float]:
    """Returns what to add to each attempt's times of day to get the seconds of training.

    It takes each log's earliest and latest time, and when the attempts were claimed.
    """
    shifts, before = {}, 0.0
    for attempt, sources in by_attempt(times):
        began = min(*(times[source][0] for source in sources), started.get(attempt, math.inf))
        shifts[attempt] = before - began
        before = before + max(times[source][1] for source in sources) - began
    return shifts
