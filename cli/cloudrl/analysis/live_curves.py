"""Averages runs that may not have come equally far, and keeps how each value came about."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cloudrl.analysis.buckets import Buckets
from cloudrl.analysis.curves import Curve, band_of, smoothed
from cloudrl.analysis.significance import Array

_SLACK = 0.02  # of a curve's length: episodes end when they will, so no two runs end together
_NEIGHBOURS = 7  # buckets on each side, from which a spike stands out
_FEWEST_FOR_SPIKES = 5  # buckets
_USUAL_CHANGES = 5  # which is nearly five standard deviations of Gaussian noise


class Origin(IntEnum):
    """Says how a value came about. A mean of runs has the last of its runs' origins."""

    LOGGED = 0
    OF_INNER_SEEDS = 1  # the mean of the seeds that one run trains together
    STRETCH = 2  # the mean of the points near its step
    BETWEEN = 3  # on the straight line between two values
    HELD = 4  # the run's first or last value, just beyond its end
    SMOOTHED = 5


class Spike(NamedTuple):
    """Holds a bucket's least or greatest point, which stands far out from its neighbours."""

    excess: float  # over what is usual there, and negative for a collapse
    x: float  # of the bucket
    value: float
    among: int  # the points in the bucket


@dataclass(frozen=True)
class Trace:
    """Holds one run's curve."""

    buckets: Buckets

    @cached_property
    def spikes(self) -> list[Spike]:
        x, mean, least, greatest, counts = np.array(self.buckets[:5])[:, self.buckets.counts > 0]
        if len(x) < _FEWEST_FOR_SPIKES:
            return []
        changes = np.abs(np.diff(mean, append=mean[-2]))
        below, above, change = _medians([mean - least, greatest - mean, changes], "reflect")
        (level,) = _medians([mean], "edge")  # which follows a steep start
        noise = (below + above) / 2 + change * _USUAL_CHANGES
        drop, rise = np.minimum(least - level + below, 0), np.maximum(greatest - level - above, 0)
        return [
            Spike(excess[at], x[at], values[at], int(counts[at]))
            for values, excess in ((least, drop), (greatest, rise))
            for at in np.flatnonzero(np.abs(excess) > noise)
        ]


@dataclass(frozen=True)
class LiveCurve(Curve):
    """Holds the mean curve of some runs. The arrays below have a row for each run."""

    traces: Mapping[str, Trace]  # by the run's name
    seeds: Array  # NaN where that run has no value
    origins: Array
    points: Array  # how many logged points each value is the mean of
    in_gap: Array  # whether the run logged NaN there

    @cached_property
    def counts(self) -> Array:
        """Returns for each step how many runs are in the mean."""
        return np.asarray(np.count_nonzero(~np.isnan(self.seeds), axis=0))

    @property
    def lacks_seeds(self) -> Array:
        """Returns for each step whether the mean there is of only some of the runs."""
        return np.asarray((self.counts > 0) & (self.counts < len(self.seeds)))

    @property
    def is_partial(self) -> bool:
        return bool(self.lacks_seeds.any())

    @property
    def logged_nan(self) -> bool:
        return bool(self.in_gap.any())


def live_curve(
    label: str,
    traces: Mapping[str, Trace],
    count: int,
    smooth: float = 0,
    within: tuple[float, float] | None = None,
) -> LiveCurve | None:
    """Averages, at about `count` steps, the runs that cover each. None if no run is `within`."""
    runs = [trace.buckets for trace in traces.values()]
    x, mean, _, _, counts = np.hstack([np.array(run[:5]) for run in runs])
    run_of = np.repeat(np.arange(len(runs)), [len(run.x) for run in runs])
    if not len(x):
        return None
    start, end = within or (x.min(), x.max())
    start, end = max(start, x.min()), min(end, x.max())
    if start > end:
        return None
    inside = (x >= start) & (x <= end)
    x, mean, counts, run_of = x[inside], mean[inside], counts[inside], run_of[inside]
    steps, column_of = _columns(x, min(count, np.bincount(run_of, minlength=1).max()), count)
    if within:  # the lines go on to the chart's edges, towards the points beyond
        with_edges = np.union1d(steps, [start, end])
        steps, column_of = with_edges, np.searchsorted(with_edges, steps)[column_of]

    def total(weights: Array) -> Array:
        cells = np.bincount(run_of * len(steps) + column_of, weights, len(runs) * len(steps))
        return cells.reshape(len(runs), -1)

    points = total(counts)
    seeds = total(mean * counts) / np.where(points, points, np.nan)
    is_logged = (points == 1) & (total(x != steps[column_of]) == 0)
    origins = np.select([is_logged, points > 0], [Origin.LOGGED, Origin.STRETCH], Origin.BETWEEN)
    in_gap, slack = total(counts == 0) > 0, (end - start) * _SLACK
    for row, run in enumerate(runs):
        if len(run.x):
            beyond = np.maximum(run.x[0] - steps, steps - run.x[-1])
            is_read = (points[row] == 0) & ~in_gap[row] & (beyond <= slack)
            seeds[row, is_read] = np.interp(steps[is_read], run.x, run.mean)
            origins[row, is_read & (beyond > 0)] = Origin.HELD
            in_gap[row] |= is_read & np.isnan(seeds[row])
            if run.is_mean:
                origins[row, is_logged[row]] = Origin.OF_INNER_SEEDS
    if smooth:
        seeds, origins = smoothed(steps, seeds, smooth), np.full_like(origins, Origin.SMOOTHED)
    present = np.count_nonzero(~np.isnan(seeds), axis=0)
    centre = np.nansum(seeds, axis=0) / np.where(present, present, np.nan)
    return LiveCurve(label, steps, centre, *band_of(seeds), traces, seeds, origins, points, in_gap)


def _columns(x: Array, stretches: int, most: int) -> tuple[Array, Array]:
    """Returns the steps at which to average the runs, and which of them each x belongs to.

    They are the x themselves if those are few, and else the middles of equal stretches.
    """
    distinct, column_of = np.unique(x, return_inverse=True)
    if len(distinct) <= most * 1.5:
        return distinct, column_of
    nearest = np.round(np.interp(distinct, distinct[[0, -1]], [0, stretches - 1]))
    _, stretch_of, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
    return np.bincount(stretch_of, distinct) / sizes, stretch_of[column_of]


def _medians(rows: list[Array], ends: Literal["edge", "reflect"]) -> Array:
    """Returns for each value of each row the median of it and its neighbours."""
    return np.sort(np.take(rows, _neighbours(len(rows[0]), ends), axis=1))[..., _NEIGHBOURS]


@cache
def _neighbours(length: int, ends: Literal["edge", "reflect"]) -> Array:
    return sliding_window_view(np.pad(np.arange(length), _NEIGHBOURS, ends), 2 * _NEIGHBOURS + 1)
