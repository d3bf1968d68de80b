"""Works out the summary of each curve in a run's `metrics.jsonl` files."""

from __future__ import annotations

import math
import operator
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby, islice
from typing import Any, NamedTuple

from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.points import DIVERGED
from cloudrl.core.records import json_number
from cloudrl.core.store.metrics import Source, is_tag_of
from cloudrl.core.store.simple_logs import kept_counts, time_shifts

MOST_CELLS = 256
_HEAD, _TAIL = 16, 100  # points that are kept exactly
_KEPT_WHOLE = 512
_MOST_STRETCHES = 128  # of numbers and of NaN, in turn


class Block(NamedTuple):
    """Describes the points in one cell of steps, which are all numbers or else all NaN."""

    first_step: float
    last_step: float
    size: int
    step: float  # the mean
    seconds: float  # likewise
    mean: float
    least: float
    greatest: float
    last_seconds: float
    start: int  # of the bytes that hold them, in the attempts' files one after another
    end: int


def cell_width(steps: float, most: int = MOST_CELLS) -> float:
    """Returns the least power of 2 that cuts so many steps into at most `most` cells.

    Cells begin at its multiples, so all runs share their edges, and wider ones are made of them.
    """
    return 2.0 ** max(math.frexp(steps / max(most - 1, 1))[1], 0)


class Log:
    """Holds points as columns, and where their lines are stored."""

    def __init__(self) -> None:
        self.steps, self.values, self.times = array("d"), array("d"), array("d")
        self.seeds: set[Any] = set()
        self._rows, self._starts, self._ends = array("q"), array("q"), array("q")  # of each line

    def add_line(self, lists: list[list[Any]], seeds: list[Any], start: int, end: int) -> None:
        self._rows.append(len(self.steps))
        self._starts.append(start)
        self._ends.append(end)
        self.seeds.update(seeds)
        for column, numbers in zip((self.steps, self.values, self.times), lists):
            try:
                column.fromlist(numbers)
            except TypeError:  # NaN and infinity are stored as text
                column.fromlist(list(map(float, numbers)))

    def add_log(self, log: Log, count: int, shift: float) -> None:
        lines, before = bisect_left(log._rows, count), len(self.steps)
        self._rows.extend(row + before for row in log._rows[:lines])
        self._starts += log._starts[:lines]
        self._ends += log._ends[:lines]
        self.steps += log.steps[:count]
        self.values += log.values[:count]
        self.times.fromlist([time + shift for time in log.times[:count]])

    def rows(self, part: slice) -> list[list[float | str]]:
        return [list(map(json_number, it[part])) for it in (self.steps, self.values, self.times)]

    def block(self, start: int, end: int, is_finite: bool) -> Block:
        steps, values, times = (it[start:end] for it in (self.steps, self.values, self.times))
        size = end - start
        levels = (sum(values) / size, min(values), max(values)) if is_finite else (math.nan,) * 3
        lines = slice(bisect_right(self._rows, start) - 1, bisect_left(self._rows, end))
        stored = min(self._starts[lines]), max(self._ends[lines])
        place = steps[0], steps[-1], size, sum(steps) / size, sum(times) / size
        return Block(*place, *levels, times[-1], *stored)


def summaries(
    logs: Mapping[Source, Log], started: Mapping[int, float]
) -> dict[str, dict[str, Any] | None]:
    """Summarises each tag. It gives None for one whose curve takes all its points to work out."""
    found = {}
    for tag, sources in group_by(logs, lambda source: source.tag).items():
        akin = {source: log.times for source, log in logs.items() if is_tag_of(tag, source.tag)}
        has_times = all(math.isfinite(sum(times)) for times in akin.values())
        shifts = time_shifts({s: (min(times), max(times)) for s, times in akin.items()}, started)
        found[tag] = _summary({s: logs[s] for s in sources}, shifts) if has_times else None
    # The name `eval/return` may also mean one writer's `return`, so the two are read together.
    waiting = [tag for tag in found if found[tag] is None]
    for tag in waiting:  # which grows meanwhile
        for other in found:
            if found[other] and (is_tag_of(tag, other) or is_tag_of(other, tag)):
                found[other] = None
                waiting.append(other)
    return found


def _summary(logs: Mapping[Source, Log], shifts: Mapping[int, float]) -> dict[str, Any] | None:
    kept = kept_counts({source: log.steps for source, log in logs.items()}, _is_ordered)
    if kept is None or len(set().union(*(log.seeds for log in logs.values()))) > 1:
        return None
    curve = Log()
    for source, count in kept.items():
        curve.add_log(logs[source], count, shifts[source.attempt])
    if not _is_ordered(curve.times):
        curve.times = array("d", accumulate(curve.times, max))
    if len(curve.steps) <= _KEPT_WHOLE:
        return {"points": curve.rows(slice(None))}
    stretches = list(_stretches(curve.values))
    edges = (start for start, _, _ in stretches[1:])
    if len(stretches) > _MOST_STRETCHES or any(curve.steps[n - 1] == curve.steps[n] for n in edges):
        return None
    return {
        "logs": [
            [source.attempt, source.writer, logs[source].steps[count - 1], shifts[source.attempt]]
            for source, count in kept.items()
        ],
        "head": curve.rows(slice(_HEAD)),
        "tail": curve.rows(slice(-_TAIL, None)),
        "pace": _pace(curve) if len(stretches) > 1 else None,
        "blocks": [list(map(json_number, block)) for block in _blocks(curve, stretches)],
    }


def _is_ordered(numbers: Sequence[float]) -> bool:
    return all(map(operator.le, numbers, islice(numbers, 1, None)))


def _stretches(values: Sequence[float]) -> Iterator[tuple[int, int, bool]]:
    """Yields where each stretch of numbers or of NaN starts and ends, and if it is of numbers."""
    if sum(map(abs, values)) < DIVERGED:
        yield 0, len(values), True
        return
    end = 0
    for is_finite, alike in groupby(abs(value) < DIVERGED for value in values):
        start, end = end, end + len(list(alike))
        yield start, end, is_finite


def _pace(curve: Log) -> list[float]:
    """Returns how many steps have numbers, and the median distance between those."""
    steps = sorted({at for at, value in zip(curve.steps, curve.values) if abs(value) < DIVERGED})
    apart = sorted(map(operator.sub, steps[1:], steps)) or [0]
    return [len(steps), (apart[(len(apart) - 1) // 2] + apart[len(apart) // 2]) / 2]


def _blocks(curve: Log, stretches: list[tuple[int, int, bool]]) -> Iterator[Block]:
    steps = curve.steps
    width = cell_width(steps[-1] - steps[0])
    for start, last, is_finite in stretches:
        while start < last:
            edge = (steps[start] // width + 1) * width
            same = bisect_right(steps, steps[start], start, last)  # a huge step is its own edge
            end = bisect_left(steps, edge, same, last)
            yield curve.block(start, end, is_finite)
            start = end
