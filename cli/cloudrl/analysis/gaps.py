"""Finds where a curve has no value, since its run logged NaN or diverged there."""

import numpy as np

from cloudrl.analysis.significance import Array

_DIVERGED = 1e100  # its square is still a number
_WIDER_THAN_USUAL = 1.5
_FEWEST_FOR_A_PACE = 4  # finite steps
# Of a run's steps. Shorter gaps bias no score, and those of many runs would together leave nothing.
_LONG_GAP = 0.05


def is_finite(values: Array) -> Array:
    return np.asarray(np.abs(values) < _DIVERGED)


def by_step(points: Array) -> tuple[Array, Array]:
    """Returns the distinct steps of the finite points, and the mean value at each."""
    usable = is_finite(points[1])
    steps, values = points if usable.all() else points[:, usable]
    if (steps[1:] > steps[:-1]).all():  # as is usual, and this runs for every pair of groups
        return steps, values
    distinct, where, counts = np.unique(steps, return_inverse=True, return_counts=True)
    return distinct, np.bincount(where, values) / counts


def gaps(points: Array) -> Array:
    """Returns a row for each stretch of NaN: the steps of the numbers before and after it.

    A stretch at either end of the curve goes on to infinity. NaN between numbers that come at
    their usual pace is no gap, since some loggers write it on every row that has no reading.
    """
    usable = is_finite(points[1])
    if usable.all():
        return np.empty((0, 2))
    steps = np.unique(points[0, usable])
    pace = np.median(np.diff(steps)) if len(steps) >= _FEWEST_FOR_A_PACE else 0
    edges = np.concatenate([[-np.inf], steps, [np.inf]])
    after = np.unique(np.searchsorted(edges, np.setdiff1d(points[0, ~usable], steps)))
    found = np.column_stack([edges[after - 1], edges[after]])
    return np.asarray(found[found[:, 1] - found[:, 0] > pace * _WIDER_THAN_USUAL])


def long_gaps(points: Array, start: float) -> Array:
    """Returns the long stretches with no value from this step on, but none that ends the curve."""
    first = points[0, is_finite(points[1]).argmax()]
    between = gaps(points)
    found = np.vstack([[start - 1, first], between[np.isfinite(between).all(axis=1)]])
    widths = found[:, 1] - np.maximum(found[:, 0], start)
    return np.asarray(found[widths > (points[0, -1] - start) * _LONG_GAP])


def is_reading(points: Array) -> Array:
    """Returns for each point whether it counts. A NaN that only means "not measured" does not."""
    is_nan, steps = np.isnan(points[1]), points[0]
    measured = np.unique(steps[~is_nan])
    if not is_nan.any() or len(measured) < _FEWEST_FOR_A_PACE:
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


def values_at(points: Array, steps: Array) -> Array:
    """Reads a curve at these steps, along straight lines between its points. In a gap it is NaN."""
    known = by_step(points)
    if not len(known[0]):
        return np.full(len(steps), np.nan)
    return np.where(is_within(gaps(points), steps), np.nan, np.interp(steps, *known))
