"""Puts the logs that follow one another in a run on one axis of steps.

A log that counts its own steps does not say whether its script continued from a checkpoint,
repeated some steps or started over. So it has a likely place, an earliest and a latest.
"""

from __future__ import annotations

from typing import Callable, Iterable, NamedTuple, Sequence

from cloudrl.core.metrics.extents import (
    Extent,
    is_rewrite,
    looks_trained,
    may_be_trained,
    starts_again,
)
from cloudrl.core.metrics.files import MONITOR, family_of, format_of
from cloudrl.core.metrics.points import Counted, Point, Recounted, Segment

ReadAll = Callable[[], Iterable[Segment]]  # all of a run's points, read only if they are needed

_SAME_LENGTH = 0.1


class _Start(NamedTuple):
    """Holds the step from which a log continued. None means the end of the curve before it."""

    likely: int | None
    earliest: int = 0
    latest: int | None = None


def placed(logs: Sequence[Segment], read_all: ReadAll = tuple) -> list[list[Point]]:
    """Joins logs, each of which replaces those before it from its first step on.

    Returns the likely curve and, if its steps are uncertain, the earliest and the latest.
    """
    curves, shifts = [list(logs[0].points) for _ in _Start._fields], [0] * 3
    for before, log in zip(logs, logs[1:]):
        so_far, extent = Extent.of(curves[0]), Extent.of(log.points)
        is_counted, starts = isinstance(extent.last, Counted), None
        origin = _origin(before, log) if is_counted else 0
        if is_counted or starts_again(so_far, extent):
            starts = _start(so_far, before, log, origin, read_all)
        # Of two files that merely meet at a step, neither redid it.
        is_other = log.attempt == before.attempt and family_of(log.writer) != family_of(before[1])
        is_other &= extent.first.step >= before.points[-1].step
        for n, curve in enumerate(curves):
            if starts:
                end = curve[-1].step + (max(round(extent.gap), 1) if extent.first.step == 0 else 0)
                start = end if (known := starts[n]) is None else known
                shifts[n] = start - origin
                if is_counted:
                    _cut(curve, start + 1)
            if not is_other:
                _cut(curve, extent.first.step + shifts[n])
            curve += _shifted(log.points, shifts[n])
    steps = {(len(curve), curve[-1].step) for curve in curves}
    return curves if len(steps) > 1 else curves[:1]


def _cut(curve: list[Point], step: int) -> None:
    while curve and curve[-1].step >= step:
        curve.pop()


def _shifted(points: list[Point], by: int) -> list[Point]:
    return [point._replace(step=point.step + by) for point in points] if by else points


def _origin(before: Segment, log: Segment) -> int:
    """Finds the count at which a log began, which is not 0 if its file was appended to."""
    first, last = log.points[0].step, before.points[-1].step
    is_higher = isinstance(log.points[0], Recounted) or first > max(last / 2, before.points[0].step)
    return min(last, first - 1) if log.writer == before.writer and is_higher else 0


def _start(so_far: Extent, before: Segment, log: Segment, origin: int, read_all: ReadAll) -> _Start:
    extent, is_retry = Extent.of(log.points), log.attempt != before.attempt
    began, again = ([point.value for point in each.head] for each in (so_far, extent))
    if began == again and len(set(began)) > 2:  # a seeded script repeats itself
        return _Start(0, 0, 0)
    if not is_retry and log.writer == before.writer and is_rewrite(so_far, extent):
        return _Start(0, 0, 0)
    is_trained = looks_trained(so_far, extent)
    if not isinstance(extent.last, Counted):
        # Stable-Baselines3 counts from 0 after a reload, unless it is inferred not to.
        if is_trained:
            return _Start(0 if is_retry else None)
        return _Start(0) if may_be_trained(so_far, extent) else _Start(0, 0, 0)
    inferred = _start_by_other_logs(before, log, origin, read_all()) if is_retry else None
    if inferred and inferred.likely:
        return inferred
    return _Start(None if is_trained or (origin and not inferred) else 0)


def _start_by_other_logs(
    before: Segment, log: Segment, origin: int, others: Iterable[Segment]
) -> _Start | None:
    """Infers where an attempt began from its other logs, which have real steps."""
    logs: dict[tuple[str, str], dict[int, list[Point]]] = {}
    for attempt, writer, points in others:
        if not isinstance(points[-1], Counted):
            own = logs.setdefault((family_of(writer), points[0].metric), {})
            own.setdefault(attempt, []).extend(points)
    starts = []
    for own in logs.values():
        if len(own.get(log.attempt, ())) < 2 or min(own) == log.attempt:
            continue
        oldest, now = Extent.of(own[min(own)]), Extent.of(own[log.attempt])
        earlier = own.get(before.attempt, [])
        if starts_again(oldest, now):
            starts.append(_Start(0))
        elif format_of(log.writer) == MONITOR:
            starts += _by_steps(oldest, now, log.points[-1].step - origin)
        elif before.attempt == min(own) and _rows_match((earlier, before), (own[log.attempt], log)):
            kept = [row for row, p in zip(before.points, earlier) if p.step < now.first.step]
            starts += [_Start(*[row.step] * 3) for row in kept[-1:]]
    # A tag that is logged often leaves least doubt.
    return min(starts, key=lambda s: (s.latest is None, (s.latest or 0) - s.earliest), default=None)


def _rows_match(*pairs: tuple[list[Point], Segment]) -> bool:
    return all(len(points) == len(log.points) for points, log in pairs)


def _by_steps(oldest: Extent, now: Extent, counted: int) -> list[_Start]:
    """Infers the start from a log with real steps, if the episodes' lengths add up to those."""
    first, lag = now.first.step, oldest.first.step
    gap = max(lag, *(b.step - a.step for a, b in zip(now.head, now.head[1:])))
    if abs(now.last.step - (first - lag) - counted) > gap + _SAME_LENGTH * counted:
        return []
    return [_Start(first - lag, max(first - gap, 0), first)]
