"""Aggregates over tasks, after Agarwal et al., NeurIPS 2021. Pure.

A configuration's scores are a list of arrays, one for each task, with a normalised score a seed.
"""

from collections.abc import Sequence

import numpy as np

from cloudrl.analysis.significance import Array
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
    wins = [(np.sign(a[:, None] - b) + 1) / 2 for a, b in zip(ours, theirs, strict=True)]
    resampled = [(_weights(rng, len(w)) @ w * _weights(rng, w.shape[1])).sum(axis=1) for w in wins]
    chance = float(np.mean([each.mean() for each in wins]))
    return chance, _interval(np.mean(resampled, axis=0), [*ours, *theirs])


def profile(tasks: Sequence[Array], thresholds: Array) -> tuple[Array, Array, Array]:
    """Return the share of runs above each threshold, on a task drawn at random, and its band."""
    rng = np.random.default_rng(0)
    above = [scores[:, None] > thresholds for scores in tasks]
    resampled = np.mean([_weights(rng, len(each)) @ each for each in above], axis=0)
    low, high = np.percentile(resampled, [2.5, 97.5], axis=0)
    return np.mean([each.mean(axis=0) for each in above], axis=0), low, high


def _weights(rng: np.random.Generator, count: int) -> Array:
    """Draw each seed's share in every resample."""
    return rng.multinomial(count, np.full(count, 1 / count), RESAMPLES) / count


def _interval(estimates: Array, strata: Sequence[Array]) -> Interval | None:
    if min(map(len, strata)) < 2:
        return None
    low, high = np.percentile(estimates, [2.5, 97.5])
    return float(low), float(high)
