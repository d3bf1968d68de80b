"""What a few seeds can and cannot show. Pure. Intervals are 95%."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cloudrl.results import student

ALPHA = 0.05
# With fewer, Welch's t names false winners where each seed either solves its task or does not.
FEWEST_SEEDS = 5

Array = NDArray[Any]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    a: int
    b: int
    difference: float  # a's mean less b's
    ci: Interval | None = None  # of this difference alone
    p: float | None = None
    p_holm: float | None = None  # None where there are too few seeds for a verdict
    winner: int | None = None
    seeds_needed: int | None = None  # a side, for a fresh comparison to find this gap 4 times in 5


def iqm(scores: ArrayLike) -> Array:
    """The mean of the middle half, along the last axis."""
    ordered = np.sort(scores)
    cut = ordered.shape[-1] // 4
    return np.asarray(ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1))


def mean_interval(scores: Sequence[float]) -> Interval | None:
    if len(scores) < 2:
        return None
    mean, variance = _moments(scores)
    half = student.critical(len(scores) - 1) * math.sqrt(variance / len(scores))
    return mean - half, mean + half


def compare(
    groups: Sequence[Sequence[float]],
    pairs: Sequence[tuple[int, int]],
    maximise: bool = True,
    tainted: Container[int] = (),
) -> list[Comparison]:
    """Welch's t for each pair, Holm-corrected over all the pairs that could have a winner.

    `tainted` groups, whose scores are not independent, get no verdict.
    """
    moments = [(*_moments(scores), len(scores)) for scores in groups]
    comparisons = [_welch(a, b, moments[a], moments[b]) for a, b in pairs]
    fit = [len(each) >= FEWEST_SEEDS and n not in tainted for n, each in enumerate(groups)]
    eligible = [
        (max(each.p, _pooled_p(moments[each.a], moments[each.b])), index)
        for index, each in enumerate(comparisons)
        if each.p is not None and fit[each.a] and fit[each.b]
    ]
    adjusted = 0.0
    for rank, (p, index) in enumerate(sorted(eligible)):
        adjusted = min(1.0, max(adjusted, p * (len(eligible) - rank)))
        each = comparisons[index] = replace(comparisons[index], p_holm=adjusted)
        if adjusted < ALPHA:
            winner = each.a if (each.difference > 0) == maximise else each.b
            comparisons[index] = replace(each, winner=winner, seeds_needed=None)
    return comparisons


def _moments(scores: Sequence[float]) -> tuple[float, float]:
    if min(scores) == max(scores):  # rounding must not make a gap between equal constants
        return scores[0], 0.0
    return float(np.mean(scores)), float(np.var(scores, ddof=1))


def _welch(
    a: int, b: int, of_a: tuple[float, float, int], of_b: tuple[float, float, int]
) -> Comparison:
    (mean_a, variance_a, n_a), (mean_b, variance_b, n_b) = of_a, of_b
    gap = mean_a - mean_b
    if min(n_a, n_b) < 2:
        return Comparison(a, b, gap)
    if math.isclose(mean_a, mean_b, rel_tol=1e-12):
        gap = 0.0
    error = variance_a / n_a + variance_b / n_b
    if error == 0:
        return Comparison(a, b, gap, (gap, gap), float(not gap), seeds_needed=_needed(gap, 0))
    share = variance_a / n_a / error
    freedom = 1 / (share**2 / (n_a - 1) + (1 - share) ** 2 / (n_b - 1))
    half = student.critical(freedom) * math.sqrt(error)
    p = student.two_sided_p(gap / math.sqrt(error), freedom)
    needed = _needed(gap, variance_a + variance_b)
    return Comparison(a, b, gap, (gap - half, gap + half), p, seeds_needed=needed)


def _pooled_p(of_a: tuple[float, float, int], of_b: tuple[float, float, int]) -> float:
    """A guard for unequal counts: Welch's t trusts a small group whose seeds agree by chance."""
    (mean_a, variance_a, n_a), (mean_b, variance_b, n_b) = of_a, of_b
    freedom = n_a + n_b - 2
    error = ((n_a - 1) * variance_a + (n_b - 1) * variance_b) / freedom * (1 / n_a + 1 / n_b)
    if n_a == n_b or error == 0:
        return 0.0
    return student.two_sided_p((mean_a - mean_b) / math.sqrt(error), freedom)


def _needed(gap: float, summed_variance: float) -> int | None:
    """The normal approximation for 80% power, with the usual allowance for t."""
    z_alpha, z_power = 1.96, 0.8416
    if not gap:
        return None
    seeds = ((z_alpha + z_power) * math.sqrt(summed_variance) / gap) ** 2 + z_alpha**2 / 4
    return max(FEWEST_SEEDS, math.ceil(seeds))
