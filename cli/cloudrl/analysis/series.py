"""Holds a run's points of one metric, without keeping them in memory."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cloudrl.analysis.gaps import Pace, by_step, gaps, is_finite, is_reading, is_within
from cloudrl.analysis.significance import Array
from cloudrl.core.store.summarising import Block, cell_width
from cloudrl.state.inner_seeds import Rows
from cloudrl.state.spill import Spilled
from cloudrl.state.summarised import SummarisedCurve

Span = tuple[float, float]
EVERYWHERE = (-math.inf, math.inf)

_INDEX_EVERY = 1024  # points
_READS_AT_ONCE = 16
# Of a run's steps. Shorter gaps bias no score, and those of many runs would together leave nothing.
_LONG_GAP = 0.05


class Cells(NamedTuple):
    """Describes groups of points that are numbers, in order. None reaches across a gap."""

    first_step: Array
    last_step: Array
    size: Array
    step: Array  # the mean
    seconds: Array  # likewise
    mean: Array
    least: Array
    greatest: Array

    @classmethod
    def of_points(cls, columns: Array) -> "Cells":
        """Makes a cell of each point that is a number."""
        steps, values, *seconds = columns[:, is_finite(columns[1])]
        ones = np.ones(len(steps))
        return cls(steps, steps, ones, steps, seconds[0] if seconds else ones, *[values] * 3)

    def part(self, start: int, stop: int) -> "Cells":
        return Cells(*(field[start:stop] for field in self))

    def merged(self, is_first: Array) -> "Cells":
        """Merges each cell into the one before, unless it is marked as the first of a new one."""
        if not len(starts := np.flatnonzero(is_first)):
            return self
        size, last = np.add.reduceat(self.size, starts), np.append(starts[1:], len(is_first)) - 1
        weighted = (field * self.size for field in (self.step, self.seconds, self.mean))
        step, seconds, mean = (np.add.reduceat(each, starts) / size for each in weighted)
        least = np.minimum.reduceat(self.least, starts)
        greatest = np.maximum.reduceat(self.greatest, starts)
        ends = self.first_step[starts], self.last_step[last]
        return Cells(*ends, size, step, seconds, mean.clip(least, greatest), least, greatest)


def changes(numbers: Array) -> Array:
    """Returns for each number whether it is the first, or differs from the one before."""
    return np.asarray(np.diff(numbers, prepend=np.nan) != 0)


class Series:
    """Gives points in order of step. `np.asarray` loads them all, as steps and values.

    Code that goes over many runs should ask each for no more than it needs, and keep none of it.
    """

    _last_range: tuple[float, float, Spilled] | None = None

    def __init__(self, columns: Array) -> None:
        """Takes a row of steps, one of values and, where time is drawn, one of seconds."""
        self._columns, self.size = Spilled(columns), int(columns.shape[1])
        self.is_timed, self._has_only_numbers = len(columns) > 2, bool(is_finite(columns[1]).all())
        self._index = columns[0, ::_INDEX_EVERY].copy()
        self.start, self.end = float(columns[0, 0]), float(columns[0, -1])

    @staticmethod
    def of_rows(rows: Rows, timed: bool) -> "Series":
        """Orders logged rows, and drops each NaN that only means "not measured"."""
        is_ordered = not (rows[1:, 0] < rows[:-1, 0]).any()
        columns = (rows if is_ordered else rows[np.argsort(rows[:, 0], kind="stable")]).T
        columns = columns[: 3 if timed else 2].copy()
        if timed:
            np.fmax.accumulate(columns[2], out=columns[2])
        counts = is_reading(columns[:2])
        return Series(columns if counts.all() else columns[:, counts])

    @staticmethod
    def of_summarised(curve: SummarisedCurve, timed: bool) -> "Series":
        """Gives the same series as `of_rows`, and reads no point if the summary tells enough."""
        if curve.blocks and (series := _Summarised(curve, curve.blocks, timed)).has_no_blanks:
            return series
        return Series.of_rows(curve.columns(0, curve.size).T, timed)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.columns()[:2], dtype, copy=copy)

    def columns(self, start: int = 0, stop: int | None = None) -> Array:
        """Returns the points with these numbers, and their seconds too if it `is_timed`."""
        return self._columns.load(start, stop)

    def tail(self, count: int) -> Array:
        return self.columns(max(self.size - count, 0))

    def around(self, low: float, high: float) -> Array:
        """Returns at least the points in a range of steps, and the nearest numbers beyond it."""
        if not self._has_only_numbers or len(self._index) == 1:
            return self.columns()
        first, last = _enclosing(self._index, self._index, low, high)
        # Points with one step may lie on both sides of an entry of the index.
        first = np.searchsorted(self._index, self._index[first]) - 1
        last = np.searchsorted(self._index, self._index[last], "right")
        return self.columns(max(int(first), 0) * _INDEX_EVERY, int(last) * _INDEX_EVERY)

    def values_at(self, steps: Array) -> Array:
        """Reads the curve at these steps, along straight lines. In a gap it is NaN."""
        known = self._numbers_around(steps.min(), steps.max())
        if not len(known[0]):
            return np.full(len(steps), np.nan)
        values = np.interp(steps, known[0], known[1])
        return np.where(is_within(self.gaps, steps), np.nan, values) if len(self.gaps) else values

    def _numbers_around(self, low: float, high: float) -> Array:
        """Returns a value for each step there. Each pair of groups asks for much the same range."""
        if self._last_range:
            start, end, known = self._last_range
            if start <= low and high <= end:
                return known.load()
            if low <= end and start <= high:
                low, high = min(low, start), max(high, end)
        points = self.around(low, high)
        found = np.array(by_step(points[:2]))
        low, high = EVERYWHERE if points.shape[1] == self.size else (low, high)
        self._last_range = low, high, Spilled(found)
        return found

    @cached_property
    def gaps(self) -> Array:
        return np.empty((0, 2)) if self._has_only_numbers else gaps(np.asarray(self))

    def long_gaps(self, start: float) -> Array:
        """Returns the long stretches with no value from this step on, but none at the end."""
        between = self.gaps[np.isfinite(self.gaps).all(axis=1)]
        found = np.vstack([[start - 1, self.first_number], between])
        widths = found[:, 1] - np.maximum(found[:, 0], start)
        return np.asarray(found[widths > (self.end - start) * _LONG_GAP])

    @cached_property
    def numbers_span(self) -> Span | None:
        """Returns the steps of the first and the last point that is a number, if any is."""
        if self._has_only_numbers:
            return self.start, self.end
        cells = self.cells
        return (float(cells.first_step[0]), float(cells.last_step[-1])) if len(cells.size) else None

    @property
    def first_number(self) -> float:
        return self.numbers_span[0] if self.numbers_span else self.start

    @cached_property
    def interval(self) -> float:
        return mean_interval(self.columns()[0])

    @property
    def cells(self) -> Cells:
        """Returns an overview, in which steps are cut as `cell_width` says."""
        each = Cells.of_points(self.columns())
        width = cell_width(self.end - self.start)
        return each.merged(changes(each.step // width) | changes(self.gaps_before(each)))

    @property
    def is_remote(self) -> bool:
        return False

    def gaps_before(self, cells: Cells) -> Array:
        return np.searchsorted(self.gaps[:, 0], cells.first_step)


class _Summarised(Series):
    """Answers from a curve's summary, and otherwise reads only the blocks that it must."""

    def __init__(self, curve: SummarisedCurve, blocks: Spilled, timed: bool) -> None:
        self._curve, self._blocks, self.size, self.is_timed = curve, blocks, curve.size, timed
        fields = dict(zip(Block._fields, blocks.load(), strict=True))
        steps = np.column_stack([fields["first_step"], fields["last_step"]]).ravel()
        outline = np.array([steps, fields["mean"].repeat(2)])
        holes = steps[np.isnan(outline[1])]
        self.start, self.end = float(steps[0]), float(steps[-1])
        self._has_only_numbers = not len(holes)
        self.gaps = gaps(outline, Pace(*curve.pace) if curve.pace else None)
        self.has_no_blanks = bool(is_within(self.gaps, holes).all())

    def __reduce__(self) -> tuple[type[Series], tuple[Array]]:
        """Has a pickle or a copy hold the points, since it may outlast the store."""
        return Series, (self.columns(),)

    def columns(self, start: int = 0, stop: int | None = None) -> Array:
        stop = self.size if stop is None else min(stop, self.size)
        return self._curve.columns(start, stop)[: 3 if self.is_timed else 2]

    def around(self, low: float, high: float) -> Array:
        tail = self.tail(self._curve.tail_size)
        if is_finite(tail[1, (tail[0] > tail[0, 0]) & (tail[0] <= low)]).any():
            return tail
        blocks = self._blocks.load()
        numbers = np.flatnonzero(~np.isnan(blocks[Block._fields.index("mean")]))
        if not len(numbers):
            return self.columns()
        first, last = _enclosing(blocks[0, numbers], blocks[1, numbers], low, high)
        start = numbers[first] if blocks[0, numbers[first]] <= low else 0
        stop = numbers[last] + 1 if blocks[1, numbers[last]] >= high else None
        sizes = blocks[Block._fields.index("size")]
        return self.columns(int(sizes[:start].sum()), int(sizes[:stop].sum()))

    @property
    def cells(self) -> Cells:
        fields = self._blocks.load()[: len(Cells._fields)]
        return Cells(*fields[:, ~np.isnan(fields[Cells._fields.index("mean")])])

    @property
    def is_remote(self) -> bool:
        return self._curve.is_remote


def _enclosing(firsts: Array, lasts: Array, low: float, high: float) -> tuple[int, int]:
    """Finds the last part that begins by `low`, and the first that ends at `high` or later."""
    first = max(int(np.searchsorted(firsts, low, "right")) - 1, 0)
    return first, max(min(int(np.searchsorted(lasts, high)), len(lasts) - 1), first)


def mean_interval(steps: Array) -> float:
    """Returns the mean distance between these steps, which are in order and may repeat."""
    return float((steps[-1] - steps[0]) / max(np.count_nonzero(steps[1:] != steps[:-1]), 1))


def read_ahead(wanted: Iterable[Series], steps: Span = EVERYWHERE) -> None:
    """Fetches a range of each series that is in a bucket, several at a time."""
    if remote := [series for series in wanted if series.is_remote]:
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            list(pool.map(lambda series: series.around(*steps).size, remote))
