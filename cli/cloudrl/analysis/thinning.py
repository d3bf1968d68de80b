"""Reduces a curve to as many points as a chart can show, and keeps its gaps.

A thinned curve has a row of x and a row of values. In each gap it has one point that is NaN.
"""

import numpy as np

from cloudrl.analysis.gaps import gaps, is_finite, is_within
from cloudrl.analysis.significance import Array

CURVE_POINTS = 120

_MOST_NARROW_GAPS = 6


def downsampled(
    points: Array,
    times: Array | None = None,
    count: int = CURVE_POINTS,
    within: tuple[float, float] = (-np.inf, np.inf),
) -> Array:
    """Averages the points in each of `count` equal stretches of x, and never across a gap.

    x is the step, unless the points' `times` are given. Points not `within` a range are dropped.
    """
    x = points[0] if times is None else times
    stretches = gaps(points)
    inside = np.isfinite(x) & (x >= min(within)) & (x <= max(within))
    steps, x, values = points[0, inside], x[inside], points[1, inside]
    if not (known := is_finite(values)).any():
        return np.empty((2, 0))
    leading, trailing = (x[end][is_within(stretches, steps[end])] for end in ([0], [-1]))
    steps, x, values = steps[known], x[known], values[known]

    # A gap is one of steps, whatever the axis.
    resumed = np.flatnonzero(np.diff(np.searchsorted(np.sort(stretches[:, 0]), steps))) + 1
    # Many gaps that are each too narrow to show would leave nothing of the line.
    is_wide = (x[resumed] - x[resumed - 1]) * count >= x[-1] - x[0]
    if np.count_nonzero(~is_wide) > _MOST_NARROW_GAPS:
        resumed = resumed[is_wide]
    starts = np.searchsorted(x, np.linspace(x[0], x[-1], count, endpoint=False))
    starts = np.union1d(starts, resumed)
    means = np.add.reduceat([x, values], starts, axis=1) / np.diff(starts, append=len(x))

    breaks = [*leading, *(x[resumed - 1] + x[resumed]) / 2, *trailing]
    places = [0] * len(leading) + np.searchsorted(starts, resumed).tolist()
    places += [len(starts)] * len(trailing)
    return np.insert(means, np.array(places, int), [breaks, [np.nan] * len(breaks)], axis=1)


def read_at(curve: Array, grid: Array) -> Array:
    """Reads a thinned curve at these x. A gap that falls between them takes the nearest one."""
    values = np.interp(grid, *curve)
    if np.isnan(curve[1]).any() and grid[-1] > grid[0]:
        x, own = curve[:, (curve[0] >= grid[0]) & (curve[0] <= grid[-1])]
        nearest = np.round(np.interp(x, grid, np.arange(len(grid)))).astype(int)
        is_lost = np.isnan(values[nearest])  # as a lone number between two gaps would be
        values[nearest[is_lost]] = own[is_lost]
        values[nearest[np.isnan(own)]] = np.nan
    return np.asarray(values)


def unbroken(is_drawn: Array) -> list[slice]:
    """Lists the stretches over which `is_drawn` is true."""
    edges = np.flatnonzero(np.diff(is_drawn, prepend=False, append=False))
    return [slice(start, end) for start, end in edges.reshape(-1, 2).tolist()]
