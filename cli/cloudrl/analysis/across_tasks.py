"""Aggregates scores over tasks, after Agarwal et al., NeurIPS 2021.

A configuration's scores are a list of arrays, one for each task, with a normalised score a seed.
Every task weighs the same, however many seeds it has.

Their stratified bootstrap is too narrow with few seeds, so it has two corrections here. A resample
draws one seed fewer than the task has, which makes its variance unbiased (McCarthy and Snowden).
And each end allows for one more run, as extreme as can be, as Clopper and Pearson's interval does.
`own_scale` says that the scores were normalised by the runs themselves, with no reference scores.
"""

from collections.abc import Sequence
from functools import lru_cache
from statistics import harmonic_mean

import numpy as np

from cloudrl.analysis.intervals import Interval, iqm
from cloudrl.analysis.significance import ALPHA, Array

RESAMPLES = 2000
_FEWEST_ON_A_TASK, _FEWEST_IN_ALL = 3, 10  # seeds; with fewer, intervals cover under 93%

# Where each task is scaled by its own worst and best run, every task errs the same way. So more
# tasks than this do not lessen what the one more run allows for.
_MOST_TASKS_ON_OWN_SCALE = 4


def iqm_with_interval(
    tasks: Sequence[Array], own_scale: bool = False
) -> tuple[float, Interval | None]:
    (estimate,), (low,), (high,) = iqm_curve([s[:, None] for s in tasks], own_scale, RESAMPLES)
    return float(estimate), (float(low), float(high)) if low < high else None


def iqm_curve(
    tasks: Sequence[Array], own_scale: bool, resamples: int
) -> tuple[Array, Array, Array]:
    """Returns the IQM of each column of scores, and the ends of its interval, or NaN for none."""
    columns, counts = np.concatenate(tasks).T, tuple(map(len, tasks))
    trimmed = sum(counts) // 4 / sum(counts)
    even = np.repeat(1 / np.array(counts), counts) / len(tasks)
    found = np.full((3, len(columns)), np.nan)
    if has_interval := _are_enough(counts):
        shares = np.hstack(_shares(counts, resamples)) / len(tasks)
        extra = _extra_run_share(counts, own_scale, resamples)[:, None]
    for index in np.flatnonzero(~np.isnan(columns).any(axis=1)):
        order = np.argsort(columns[index])
        scores = columns[index, order]
        estimate = found[0, index] = (
            iqm(scores)
            if len(set(counts)) == 1
            else _trimmed_mean(scores, even[order].cumsum().round(12), round(trimmed, 12))
        )
        if has_interval:
            up_to = shares[:, order].cumsum(axis=1) * (1 - extra)
            low, high = _ends(*(_trimmed_mean(scores, u, trimmed) for u in (up_to + extra, up_to)))
            if not np.isclose(low, high, rtol=1e-12, atol=0):
                found[1:, index] = min(low, estimate), max(high, estimate)
    return found[0], found[1], found[2]


def improvement(ours: Sequence[Array], theirs: Sequence[Array]) -> tuple[float, Interval | None]:
    """Estimates the chance that a run of ours beats one of theirs, on a task drawn at random."""
    wins = [(np.sign(a[:, None] - b) + 1) / 2 for a, b in zip(ours, theirs, strict=True)]
    chance, counts = float(np.mean([each.mean() for each in wins])), [min(w.shape) for w in wins]
    if not _are_enough(counts):
        return chance, None
    shares = _shares(tuple(map(len, [*ours, *theirs])), RESAMPLES)
    resampled = [(shares[n] @ w * shares[len(wins) + n]).sum(axis=1) for n, w in enumerate(wins)]
    low, high = _share_ends(np.array(resampled), _extra_run_share(counts))
    return chance, (float(low), float(high))


def profile(
    tasks: Sequence[Array], thresholds: Array, own_scale: bool = False
) -> tuple[Array, tuple[Array, Array] | None]:
    """Returns the share of runs above each threshold, on a task drawn at random, and its band."""
    above, counts = [scores[:, None] > thresholds for scores in tasks], tuple(map(len, tasks))
    fractions = np.mean([each.mean(axis=0) for each in above], axis=0)
    if not _are_enough(counts):
        return fractions, None
    resampled = np.array(list(map(np.matmul, _shares(counts, RESAMPLES), above)))
    return fractions, _share_ends(resampled, _extra_run_share(counts, own_scale)[:, None])


def _are_enough(counts: Sequence[int]) -> bool:
    return min(counts) >= _FEWEST_ON_A_TASK and sum(counts) >= _FEWEST_IN_ALL


@lru_cache(maxsize=2)  # most of a report's configurations have the same counts
def _shares(counts: tuple[int, ...], resamples: int) -> list[Array]:
    """Draws, for each task, each seed's share of it in every resample."""
    rng = np.random.default_rng(0)  # the same runs must give the same report
    return [rng.multinomial(n - 1, np.full(n, 1 / n), resamples) / (n - 1) for n in counts]


def _extra_run_share(
    counts: Sequence[int], own_scale: bool = False, resamples: int = RESAMPLES
) -> Array:
    """Draws, for every resample, the share of all the tasks that the one extra run gets."""
    tasks = min(len(counts), _MOST_TASKS_ON_OWN_SCALE) if own_scale else len(counts)
    return np.random.default_rng(1).beta(1, tasks * harmonic_mean(counts), resamples)


def _trimmed_mean(ordered: Array, up_to: Array, trimmed: float) -> Array:
    """Returns a trimmed mean of sorted scores, given the cumulative share of runs up to each.

    Whatever those shares leave of the whole goes to the last score.
    """
    edges = np.clip(up_to[..., :-1], trimmed, 1 - trimmed)
    weights = np.diff(edges, prepend=trimmed, append=1 - trimmed)
    return np.asarray(weights @ ordered / (1 - 2 * trimmed))


def _share_ends(by_task: Array, extra: Array) -> tuple[Array, Array]:
    """Returns the interval of a mean of shares, with the extra run where it changes most."""
    mean, least, most = by_task.mean(axis=0), by_task.min(axis=0), by_task.max(axis=0)
    low, high = _ends(mean - extra * most, mean + extra * (1 - least))
    return low.round(12).clip(0, 1), high.round(12).clip(0, 1)


def _ends(at_worst: Array, at_best: Array) -> tuple[Array, Array]:
    return np.quantile(at_worst, ALPHA / 2, axis=0), np.quantile(at_best, 1 - ALPHA / 2, axis=0)
