"""Aggregates over tasks, after Agarwal et al., NeurIPS 2021. Pure.

A configuration's scores are a list of arrays, one for each task, with a normalised score a seed.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from cloudrl.analysis.significance import ALPHA, ALPHA_ACROSS_TASKS, SMALLEST_P, Array, normal_p
from cloudrl.analysis.statistics import Interval, iqm

RESAMPLES = 2000
# With fewer seeds a task, these 95% intervals hold the truth under about 90% of the time.
SEEDS_FOR_COVERAGE = 10


def iqm_with_interval(tasks: Sequence[Array]) -> tuple[float, Interval | None]:
    rng = np.random.default_rng(0)  # the same runs must give the same report
    resampled = np.hstack([rng.choice(scores, (RESAMPLES, len(scores))) for scores in tasks])
    return float(iqm(np.concatenate(tasks))), _interval(iqm(resampled), tasks)


def improvement(ours: Sequence[Array], theirs: Sequence[Array]) -> tuple[float, Interval | None]:
    """Estimate the chance that a run of ours beats one of theirs, on a task drawn at random."""
    rng = np.random.default_rng(0)

    def weights(count: int) -> Array:
        return rng.multinomial(count, np.full(count, 1 / count), RESAMPLES) / count

    wins = [(np.sign(a[:, None] - b) + 1) / 2 for a, b in zip(ours, theirs, strict=True)]
    resampled = [(weights(len(w)) @ w * weights(w.shape[1])).sum(axis=1) for w in wins]
    chance = float(np.mean([each.mean() for each in wins]))
    return chance, _interval(np.mean(resampled, axis=0), [*ours, *theirs])


def lead(ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]]) -> float:
    """Measure how far our runs outrank theirs, as the z of a rank-sum test stratified by task."""
    total = variance = 0.0
    # Tasks with the very same scores are one piece of evidence: the script may ignore the task.
    for a, b in dict.fromkeys(zip(map(tuple, ours), map(tuple, theirs), strict=True)):
        ordered, count = sorted(a + b), len(a) + len(b)
        ranks = [bisect_left(ordered, x) + bisect_right(ordered, x) - count for x in a + b]
        weight = 1 / (len(a) * len(b))  # each task counts alike, as in `improvement`
        total += weight * sum(ranks[: len(a)])
        variance += weight * sum(rank**2 for rank in ranks) / (count * (count - 1))
    return total / math.sqrt(variance) if variance else 0.0


def rank_sum_p(z: float, configurations: int) -> float:
    """Turn a rank-sum z into a p, corrected for all pairs and for the verdicts within tasks."""
    p = float(normal_p(abs(z))) * math.comb(configurations, 2)
    return min(1.0, max(SMALLEST_P, p * ALPHA / ALPHA_ACROSS_TASKS))


def _interval(estimates: Array, strata: Sequence[Array]) -> Interval | None:
    if min(map(len, strata)) < 2:
        return None
    low, high = np.percentile(estimates, [2.5, 97.5])
    return float(low), float(high)
