"""Computes the 95% intervals of a mean and of a difference of means.

They are Student's and Welch's, except that an end reaches further where the scores are skewed
towards it. `benchmarks/coverage.py` measures how often they hold the truth.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cloudrl.analysis.significance import ALPHA, Array, Moments, margin, welch

Interval = tuple[float, float]

# Where each seed solves its task or fails, four all do the same one time in eight, and their
# interval then misses.
FEWEST_FOR_INTERVAL = 5

_CLEAR_SKEW = 2  # standard errors, which one Gaussian sample in 20 exceeds
_NEAR_ZERO = 3  # standard deviations
_ASSUMED_SKEW = 6  # about a standard log-normal's, since a small sample understates its own
_CANTELLI = math.sqrt(2 / ALPHA - 1)  # standard errors, which bound one tail of any distribution


class _Errors(NamedTuple):
    """Holds means and a standard error for each end, which is NaN where there is no interval."""

    n: Array
    mean: Array
    below: Array
    above: Array


def iqm(scores: ArrayLike) -> Array:
    """Returns the interquartile mean: that of the middle half, along the last axis."""
    ordered = np.sort(scores)
    cut = ordered.shape[-1] // 4
    return np.asarray(ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1))


def mean_interval(scores: Sequence[float]) -> Interval | None:
    """Returns the mean's interval, or None if the scores are too few or all equal."""
    if len(scores) < FEWEST_FOR_INTERVAL:
        return None
    return _intervals(*mean_intervals(np.array([scores], float)))[0]


def mean_intervals(rows: Array) -> tuple[Array, Array]:
    """Returns the ends of each row's interval, or NaN for none. A row may lack scores, as NaN."""
    n, mean, below, above = _errors(rows)
    return mean - margin(below, n - 1), mean + margin(above, n - 1)


def difference_intervals(
    groups: Sequence[Sequence[float]], a: Array, b: Array
) -> list[Interval | None]:
    """Returns the interval of each mean in `a` less its counterpart in `b`, for that pair alone."""
    moments = Moments.of(groups)
    rows = np.full((len(groups), moments.n.max()), np.nan)
    rows[np.arange(rows.shape[1]) < moments.n[:, None]] = np.concatenate(groups)
    test, (_, _, below, above) = welch(moments.at(a), moments.at(b)), _errors(rows)
    return _intervals(
        test.gap - margin(np.hypot(below[a], above[b]), test.freedom),
        test.gap + margin(np.hypot(above[a], below[b]), test.freedom),
    )


def _errors(rows: Array) -> _Errors:
    n = np.count_nonzero(~np.isnan(rows), axis=1)
    least, most = np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)
    is_known = (n >= FEWEST_FOR_INTERVAL) & ~np.isclose(least, most, rtol=1e-12, atol=0)
    n = np.maximum(n, FEWEST_FOR_INTERVAL)
    mean = np.nansum(rows, axis=1) / n
    offsets = rows - mean[:, None]
    variance = np.nansum(offsets**2, axis=1) / (n - 1)
    deviation = np.sqrt(np.where(is_known & (variance > 0), variance, np.nan))

    skew = np.nansum((offsets / deviation[:, None]) ** 3, axis=1) * n / (n - 1) / (n - 2)
    skew_error = np.sqrt(6 * n * (n - 1) / (n - 2) / (n + 1) / (n + 3))
    # A few seeds seldom show their skew. But scores that keep to one side of zero, though a
    # Gaussian of their spread would not, must have a tail on the other side.
    is_near_zero = np.abs(mean) < _NEAR_ZERO * deviation
    below, above = skew < -_CLEAR_SKEW * skew_error, skew > _CLEAR_SKEW * skew_error
    tails = (
        below | (is_near_zero & (most <= 0) & ~above),
        above | (is_near_zero & (least >= 0) & ~below),
    )

    # Johnson's correction of t for skew.
    t = margin(1, n - 1)
    reach = np.minimum(t + _ASSUMED_SKEW * (2 * t**2 + 1) / (6 * np.sqrt(n)), _CANTELLI)
    error = deviation / np.sqrt(n)
    ends = (np.where(has_tail, error * reach / t, error) for has_tail in tails)
    return _Errors(n, mean, *ends)


def _intervals(low: Array, high: Array) -> list[Interval | None]:
    return [(a, b) if a < b else None for a, b in zip(low.tolist(), high.tolist(), strict=True)]
