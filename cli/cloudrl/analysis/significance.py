"""Runs the tests behind a verdict, on all pairs of groups at once.

Welch's t alone is not enough. Where each seed either solves its task or does not, a large sweep
holds five lucky seeds and five unlucky ones, and no correction offsets that pair's tiny p. So a
gap must also be one that shuffling the scores among the groups would seldom make.

The distributions are scipy.special's: scipy.stats has whole tests, but loads four times as slowly.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
# What the shuffle test spends of it in a report with several pairs. The rest is a margin for its
# normal approximation: its p can be a quarter too small where scores take only two values.
ALPHA_WITHIN_TASKS = 0.03
# With fewer, Welch's t names false winners where each seed either solves its task or does not.
FEWEST_SEEDS = 5
SMALLEST_P = 1e-16  # seeds that agree exactly are no proof

_GOOD_PART = 0.4

Array = NDArray[Any]


class Share(NamedTuple):
    """Holds the parts of ALPHA that a verdict may spend in its main test and in its shuffle."""

    test: float = 1
    shuffle: float = 1

    def of(self, other: "Share") -> "Share":
        return Share(self.test * other.test, self.shuffle * other.shuffle)


class Moments(NamedTuple):
    """Holds the count, mean and variance of each group's scores."""

    n: Array
    mean: Array
    variance: Array

    @classmethod
    def of(cls, groups: Sequence[Sequence[float]]) -> "Moments":
        n = np.array([len(scores) for scores in groups])
        scores, starts = np.concatenate(groups), np.cumsum(n) - n
        # Measured from each group's first score, so that equal scores have no variance at all.
        offsets = scores - np.repeat(scores[starts], n)
        shift = np.add.reduceat(offsets, starts) / n
        squares = np.add.reduceat((offsets - np.repeat(shift, n)) ** 2, starts)
        return cls(n, scores[starts] + shift, squares / np.maximum(n - 1, 1))

    def at(self, indexes: Array) -> "Moments":
        return Moments(*(each[indexes] for each in self))


class Welch(NamedTuple):
    gap: Array
    error: Array
    freedom: Array
    p: Array


def welch(a: Moments, b: Moments) -> Welch:
    """Tests each group in `a` against its counterpart in `b`, with Welch's t."""
    gap = np.where(np.isclose(a.mean, b.mean, rtol=1e-12, atol=0), 0.0, a.mean - b.mean)
    squared_error = a.variance / a.n + b.variance / b.n
    share = _ratio(a.variance / a.n, squared_error)
    freedom = 1 / (share**2 / np.maximum(a.n - 1, 1) + (1 - share) ** 2 / np.maximum(b.n - 1, 1))
    error = np.sqrt(squared_error)
    return Welch(gap, error, freedom, _t_test(gap, error, freedom))


def margin(error: ArrayLike, freedom: ArrayLike) -> Array:
    """Returns half the width of Student's 95% interval, for a standard error."""
    from scipy.special import stdtrit  # type: ignore[import-untyped]

    return np.asarray(stdtrit(freedom, 1 - ALPHA / 2) * error)


def normal_p(z: ArrayLike) -> Array:
    """Returns the two-sided p of a z that is not negative."""
    from scipy.special import ndtr

    return np.asarray(2 * ndtr(np.negative(z)))


def holm(p: Array) -> Array:
    """Applies Holm's step-down correction."""
    order, corrected = np.argsort(p), np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.asarray(np.minimum(corrected, 1))


def corrected_p(
    groups: Moments, tasks: Array, a: Array, b: Array, shares: ArrayLike = (1, 1)
) -> tuple[Array, Array]:
    """Returns Holm's p for the pairs of groups `a` and `b`, and their p after every correction.

    `tasks` has a number for each group, and `shares` a Share for each pair, or one for all. A
    pair has a winner if its second p is below ALPHA.
    """
    ours, theirs = groups.at(a), groups.at(b)
    p, unequal = welch(ours, theirs).p, ours.n != theirs.n
    p[unequal] = np.maximum(p[unequal], _pooled_p(ours.at(unequal), theirs.at(unequal)))
    p_holm = holm(p)
    p_shuffle = np.zeros(len(a))
    place = np.zeros(len(tasks), int)
    for task in np.unique(tasks[a[p_holm < ALPHA]]):
        pairs = tasks[a] == task
        members = np.union1d(a[pairs], b[pairs])
        members = members[np.argsort(groups.mean[members], kind="stable")]
        place[members] = np.arange(len(members))
        low, high = np.sort([place[a[pairs]], place[b[pairs]]], axis=0)
        p_shuffle[pairs] = _shuffle_p(groups.at(members))[low, high]
    if len(a) > 1:
        p_shuffle *= len(np.unique(tasks[a])) * ALPHA / ALPHA_WITHIN_TASKS
    of_test, of_shuffle = np.reshape(shares, (-1, 2)).T
    return p_holm, np.minimum(np.maximum(p_shuffle / of_shuffle, p_holm / of_test), 1)


def pair_p(a: Moments, b: Moments) -> Array:
    """Tests each pair as if it were a report's only one, by both its t and its shuffle."""
    test, count = welch(a, b), a.n + b.n
    p = np.where(a.n == b.n, test.p, np.maximum(test.p, _pooled_p(a, b)))
    squares = (a.n - 1) * a.variance + (b.n - 1) * b.variance + a.n * b.n / count * test.gap**2
    z = _ratio(np.abs(test.gap), np.sqrt(squares / (count - 1) * (1 / a.n + 1 / b.n)))
    return np.asarray(np.maximum(p, normal_p(z)))


def _shuffle_p(groups: Moments) -> Array:
    """Approximates a step-down permutation test of one task's groups, given in order of mean.

    Entry [i, j], for i < j, is the corrected chance that shuffling the scores of the groups from
    i to j leaves two of them as far apart as i and j are.
    """
    n, mean, variance = groups
    count = len(n)
    between = np.triu(np.ones((count, count)))
    width, gap = between.cumsum(axis=1), mean - mean[:, None]
    seeds, total, squares = (
        (between * each).cumsum(axis=1) for each in (n, n * gap, n * gap**2 + (n - 1) * variance)
    )
    spread = _ratio(squares - total * _ratio(total, seeds), seeds - 1)
    z = _ratio(gap, np.sqrt(np.maximum(spread, 0) * (1 / n + 1 / n[:, None])))
    alone = normal_p(z)
    # Several sets of tied groups may each make a false gap, so each gets its share (Ryan's rule).
    sets = np.where(width < count - 1, _ratio(np.full_like(width, count), width), 1)
    of_range = alone * width * (width - 1) / 2 * sets

    # Two clusters of steady groups are as spread as a lucky tie, but a tie has groups in between.
    # So a clear step between neighbours counts for each pair whose gap it is a good part of.
    neighbours = np.append(1, np.diagonal(alone, 1))
    clear_steps = np.clip(np.sum(neighbours < ALPHA), 1, count // 2)
    steps = np.where(width > 1, np.diff(mean, prepend=mean[0]), 0)
    widest = np.maximum.accumulate(steps, axis=1)
    where = np.maximum.accumulate(np.where(steps == widest, np.arange(count), 0), axis=1)
    of_step = np.where(widest >= gap * _GOOD_PART, neighbours[where] * clear_steps, 1)
    return np.asarray(np.minimum(of_range, of_step))


def _pooled_p(a: Moments, b: Moments) -> Array:
    """Tests with the pooled t, as Welch's trusts a small group whose seeds agree by chance."""
    freedom = a.n + b.n - 2
    variance = ((a.n - 1) * a.variance + (b.n - 1) * b.variance) / np.maximum(freedom, 1)
    return _t_test(a.mean - b.mean, np.sqrt(variance * (1 / a.n + 1 / b.n)), freedom)


def _t_test(gap: Array, error: Array, freedom: Array) -> Array:
    from scipy.special import stdtr

    p = 2 * stdtr(freedom, -np.abs(_ratio(gap, error)))
    return np.asarray(np.maximum(np.where(error > 0, p, gap == 0), SMALLEST_P))


def _ratio(top: Array, bottom: Array) -> Array:
    """Divides, giving zero where `bottom` is not positive."""
    return np.asarray(np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0))
