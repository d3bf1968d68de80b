"""Finds where a curve has no value, since its run logged NaN or diverged there."""

from typing import NamedTuple

import numpy as np

from cloudrl.analysis.significance import Array
from cloudrl.core.metrics.points import DIVERGED

_WIDER_THAN_USUAL = 1.5
_FEWEST_FOR_A_PACE = 4  # finite steps


class Pace(NamedTuple):
    steps: float  # how many have numbers
    interval: float  # the median distance between those


def is_finite(values: Array) -> Array:
    return np.asarray(np.abs(values) < DIVERGED)


def by_step(points: Array) -> tuple[Array, Array]:
    """Returns the distinct steps of the finite points, and the mean value at each."""
    usable = is_finite(points[1])
    steps, values = points if usable.all() else points[:, usable]
    if (steps[1:] > steps[:-1]).all():  # as is usual, and this runs for every pair of groups
        return steps, values
    distinct, where, counts = np.unique(steps, return_inverse=True, return_counts=True)
    return distinct, np.bincount(where, values) / counts


def gaps(points: Array, pace: Pace | None = None) -> Array:
    """Returns a row for each stretch of NaN: the steps of the numbers before and after it.

    A stretch at either end of the curve goes on to infinity. NaN between numbers that come at
    their usual pace is no gap, since some loggers write it on every row that has no reading.
    With the whole curve's `pace`, the points need only be the ends of each stretch.
    """
    usable = is_finite(points[1])
    if usable.all():
        return np.empty((0, 2))
    steps = np.unique(points[0, usable])
    usual = 0.0
    if (pace.steps if pace else len(steps)) >= _FEWEST_FOR_A_PACE:
        usual = pace.interval if pace else float(np.median(np.diff(steps)))
    edges = np.concatenate([[-np.inf], steps, [np.inf]])
    after = np.unique(np.searchsorted(edges, np.setdiff1d(points[0, ~usable], steps)))
    found = np.column_stack([edges[after - 1], edges[after]])
    return np.asarray(found[found[:, 1] - found[:, 0] > usual * _WIDER_THAN_USUAL])


def is_reading(points: Array) -> Array:
    """Returns for each point whether it counts. A NaN that only means "not measured" does not."""
    is_nan, steps = np.isnan(points[1]), points[0]
    if not is_nan.any() or len(measured := np.unique(steps[~is_nan])) < _FEWEST_FOR_A_PACE:
        return np.ones(len(steps), bool)
    is_blank = is_nan & (steps < measured[-1]) & ~is_within(gaps(points), steps)
    # A logger that writes these also begins and ends on some, where no reading was due.
    pace = np.median(np.diff(measured)) if is_blank.any() else 0
    for outside in (measured[0] - steps, steps - measured[-1]):
        if 0 < outside.max() < pace:
            is_blank |= is_nan & (outside >= 0)
    return np.asarray(~is_blank)


def is_within(stretches: Array, steps: Array) -> Array:
    """Returns for each step whether it lies strictly inside one of these stretches."""
    starts, ends = np.sort(stretches, axis=0).T
    return np.asarray(np.searchsorted(starts, steps) > np.searchsorted(ends, steps, "right"))
