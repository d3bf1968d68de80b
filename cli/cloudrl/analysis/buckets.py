"""Gives a chart a run's curve in as many buckets as it can show, with its spikes and its gaps."""

import math
from typing import NamedTuple

import numpy as np

from cloudrl.analysis.gaps import gaps, is_finite, is_within
from cloudrl.analysis.inner_seeds import names_by_seed
from cloudrl.analysis.significance import Array
from cloudrl.state.inner_seeds import Rows, mean_curve
from cloudrl.state.points import RunPoints

EVERYWHERE = (-math.inf, math.inf)

_MOST_NARROW_GAPS = 6


class Buckets(NamedTuple):
    """Holds a curve in order of x. A gap is one bucket whose count is 0 and whose values are NaN.

    A bucket whose count is 1 is a point exactly as it was logged.
    """

    x: Array  # the mean of its points'
    mean: Array
    least: Array
    greatest: Array
    counts: Array
    span: tuple[float, float] | None = None  # the first and last x logged, whatever the range


def run_buckets(
    points: RunPoints,
    metric: str,
    count: int,
    x_axis: str = "steps",
    within: tuple[float, float] | None = None,
    inner_seeds: str | None = None,
) -> Buckets:
    """Returns about `count` buckets of the points `within` a range, or those if they are no more.

    x is the step or, on the axis `time`, the seconds of training. Raises Damaged.
    """
    rows = _rows(points, metric, inner_seeds).T
    x = np.maximum.accumulate(rows[2]) if x_axis == "time" else rows[0]
    return _of_points(rows[:2], x, count, within or EVERYWHERE)


def _rows(points: RunPoints, metric: str, inner_seeds: str | None) -> Rows:
    series = points.curves(metric, timed=True)
    if not series and inner_seeds:
        every = points.curves(timed=True)
        if names := names_by_seed(every, inner_seeds).get(metric):
            return mean_curve(every[name] for name in names.values())
    return series.get(metric, next(iter(series.values()), np.empty((0, 3))))


def _of_points(points: Array, x: Array, count: int, within: tuple[float, float]) -> Buckets:
    stretches, placed = gaps(points), x[np.isfinite(x)]
    span = (float(placed[0]), float(placed[-1])) if len(placed) else None
    inside = np.isfinite(x) & (x >= min(within)) & (x <= max(within))
    steps, x, values = points[0, inside], x[inside], points[1, inside]
    if not (known := is_finite(values)).any():
        return Buckets(*np.empty((5, 0)), span)
    leading, trailing = (x[end][is_within(stretches, steps[end])] for end in ([0], [-1]))
    steps, x, values = steps[known], x[known], values[known]

    # A gap is one of steps, whatever the axis.
    resumed = np.flatnonzero(np.diff(np.searchsorted(np.sort(stretches[:, 0]), steps))) + 1
    starts = np.arange(len(x))
    if len(x) > count:
        # Many gaps that are each too narrow to show would leave nothing of the line.
        is_wide = (x[resumed] - x[resumed - 1]) * count >= x[-1] - x[0]
        if np.count_nonzero(~is_wide) > _MOST_NARROW_GAPS:
            resumed = resumed[is_wide]
        starts = np.searchsorted(x, np.linspace(x[0], x[-1], count, endpoint=False))
        starts = np.union1d(starts, resumed)
    counts = np.diff(starts, append=len(x))
    means = np.add.reduceat([x, values], starts, axis=1) / counts
    ends = [pick.reduceat(values, starts) for pick in (np.minimum, np.maximum)]

    breaks = [*leading, *(x[resumed - 1] + x[resumed]) / 2, *trailing]
    places = [0] * len(leading) + np.searchsorted(starts, resumed).tolist()
    places += [len(starts)] * len(trailing)
    empty = np.array([[at, np.nan, np.nan, np.nan, 0] for at in breaks]).reshape(-1, 5).T
    return Buckets(*np.insert([*means, *ends, counts], np.array(places, int), empty, axis=1), span)
