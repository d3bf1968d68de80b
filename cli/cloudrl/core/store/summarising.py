"""Works out the summary of each curve in a run's `metrics.jsonl` files."""

from __future__ import annotations

import math
import operator
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby, islice
from typing import IO, Any, NamedTuple

from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.points import DIVERGED
from cloudrl.core.records import encode, json_number
from cloudrl.core.store.metrics import Source, is_tag_of
from cloudrl.core.store.simple_logs import kept_counts, time_shifts

MOST_CELLS = 256
_HEAD, _TAIL = 16, 100  # points that are kept exactly
_KEPT_WHOLE = 512
_MOST_STRETCHES = 128  # of numbers and of NaN, in turn
_MOST_POINTS = 2**22  # of one tag, which take about 35 bytes each while it is summarised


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
    """Keeps one source's points in a scratch file, which other logs share."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._lines = array("q")  # of each: its place in that file, its count, its start and end
        self.size = 0
        self.seeds: set[Any] = set()  # at least two, if there are several
        self.time_span, self.has_times = (math.inf, -math.inf), True

    def add_line(self, lists: list[list[Any]], seeds: list[Any], start: int, end: int) -> None:
        numbers, count = [*lists[0], *lists[1], *lists[2]], len(lists[0])
        try:
            columns = array("d", numbers)
        except TypeError:  # NaN and infinity are stored as text
            columns = array("d", map(float, numbers))
        self._lines.extend((self._scratch.tell(), count, start, end))
        self._scratch.write(columns)
        self.size += count
        self.seeds.update(seeds if len(self.seeds) < 2 else ())
        times = columns[-count:]
        self.time_span = min(self.time_span[0], *times), max(self.time_span[1], *times)
        self.has_times &= math.isfinite(sum(times))

    def lines(self) -> Iterator[tuple[list[array[float]], int, int]]:
        """Yields each line's steps, values and times, and where the line is stored."""
        for index in range(0, len(self._lines), 4):
            place, count, start, end = self._lines[index : index + 4]
            self._scratch.seek(place)
            yield [array("d", self._scratch.read(8 * count)) for _ in range(3)], start, end

    def steps(self) -> array[float]:
        steps = array("d")
        for columns, _, _ in self.lines():
            steps += columns[0]
        return steps


class _Curve:
    """Holds one tag's points as columns, and where their lines are stored."""

    def __init__(self) -> None:
        self.steps, self.values, self.times = array("d"), array("d"), array("d")
        self._rows, self._starts, self._ends = array("q"), array("q"), array("q")  # of each line

    def add(self, log: Log, count: int, shift: float) -> None:
        """Adds a log's first points. Their times are shifted, and never go back."""
        size = len(self.steps) + count
        for (steps, values, times), start, end in log.lines():
            if not (left := size - len(self.steps)):
                return
            self._rows.append(len(self.steps))
            self._starts.append(start)
            self._ends.append(end)
            self.steps += steps[:left]
            self.values += values[:left]
            seconds = [*self.times[-1:], *[time + shift for time in times[:left]]]
            self.times[-1:] = array(
                "d", seconds if _is_ordered(seconds) else accumulate(seconds, max)
            )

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


def summaries(logs: Mapping[Source, Log], started: Mapping[int, float]) -> dict[str, bytes | None]:
    """Summarises each tag as a line. It gives None for one of which every point must be read."""
    found, by_tag = {}, group_by(logs, lambda source: source.tag)
    for tag, sources in by_tag.items():
        akin = {s: logs[s] for other in by_tag if is_tag_of(tag, other) for s in by_tag[other]}
        has_times = all(log.has_times for log in akin.values())
        shifts = time_shifts({source: log.time_span for source, log in akin.items()}, started)
        summary = _summary({s: logs[s] for s in sources}, shifts) if has_times else None
        found[tag] = encode(summary) if summary else None
    # The name `eval/return` may also mean one writer's `return`, so the two are read together.
    waiting = [tag for tag in found if found[tag] is None]
    for tag in waiting:  # which grows meanwhile
        for other in found:
            if found[other] and (is_tag_of(tag, other) or is_tag_of(other, tag)):
                found[other] = None
                waiting.append(other)
    return found


def _summary(logs: Mapping[Source, Log], shifts: Mapping[int, float]) -> dict[str, Any] | None:
    seeds = set().union(*(log.seeds for log in logs.values()))
    if len(seeds) > 1 or sum(log.size for log in logs.values()) > _MOST_POINTS:
        return None
    kept = kept_counts({source: log.steps() for source, log in logs.items()}, _is_ordered)
    if kept is None:
        return None
    curve, origins = _Curve(), []
    for source, count in kept.items():
        curve.add(logs[source], count, shifts[source.attempt])
        origins.append([source.attempt, source.writer, curve.steps[-1], shifts[source.attempt]])
    if len(curve.steps) <= _KEPT_WHOLE:
        return {"points": curve.rows(slice(None))}
    stretches = list(islice(_stretches(curve.values), _MOST_STRETCHES + 1))
    edges = (start for start, _, _ in stretches[1:])
    if len(stretches) > _MOST_STRETCHES or any(curve.steps[n - 1] == curve.steps[n] for n in edges):
        return None
    return {
        "logs": origins,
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
        start, end = end, end + sum(1 for _ in alike)
        yield start, end, is_finite


def _pace(curve: _Curve) -> list[float]:
    """Returns how many steps have numbers, and the median distance between those."""
    numbered = (at for at, value in zip(curve.steps, curve.values) if abs(value) < DIVERGED)
    steps = array("d", (step for step, _ in groupby(numbered)))
    counts = Counter(map(operator.sub, islice(steps, 1, None), steps)) or Counter([0.0])
    apart = sorted(counts)
    ends = list(accumulate(counts[each] for each in apart))
    middle = (apart[bisect_right(ends, rank)] for rank in ((ends[-1] - 1) // 2, ends[-1] // 2))
    return [len(steps), sum(middle) / 2]


def _blocks(curve: _Curve, stretches: list[tuple[int, int, bool]]) -> Iterator[Block]:
    steps = curve.steps
    width = cell_width(steps[-1] - steps[0])
    for start, last, is_finite in stretches:
        while start < last:
            edge = (steps[start] // width + 1) * width
            same = bisect_right(steps, steps[start], start, last)  # a huge step is its own edge
            end = bisect_left(steps, edge, same, last)
            yield curve.block(start, end, is_finite)
            start = end
