"""Reduces a curve to as many points as a chart can show, and keeps its gaps.

A thinned curve has a row of x and a row of values. In each gap it has one point that is NaN.
"""

import numpy as np

from cloudrl.analysis.buckets import buckets
from cloudrl.analysis.series import Series, changes
from cloudrl.analysis.significance import Array

CURVE_POINTS = 120

_BUCKETS = CURVE_POINTS * 3 // 2  # of which a long curve gets between half and all


def thinned(series: Series) -> Array:
    """Returns the means of a curve's buckets. Points with the same x become one."""
    found = buckets(series, _BUCKETS)
    starts = np.flatnonzero(changes(found.x) | changes(np.isnan(found.mean) * 1))
    if not len(starts):
        return np.empty((2, 0))
    means = np.add.reduceat(found.mean, starts) / np.diff(starts, append=len(found.x))
    return np.array([found.x[starts], means])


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
