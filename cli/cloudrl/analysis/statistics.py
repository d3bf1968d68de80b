"""Compares groups of scores, with 95% intervals. Pure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cloudrl.analysis.ranks import rank_test
from cloudrl.analysis.significance import ALPHA, Array, Moments, corrected_p, holm, margin, welch

# With fewer, Welch's t names false winners where each seed either solves its task or does not.
FEWEST_SEEDS = 5

Interval = tuple[float, float]
Pair = tuple[int, int]


class Objection(NamedTuple):
    """The cause of a withheld verdict, and what would settle it."""

    cause: str
    remedy: str


FEW_SEEDS = Objection(
    f"no winner is named below {FEWEST_SEEDS} seeds a side",
    f"Submit with --seeds {FEWEST_SEEDS} or more.",
)
LUCK = Objection(
    "lucky seeds could make such a gap in a report of this size",
    "Submit the best few alone, under a new --name and with more, fresh --seeds.",
)
FAILURES = Objection(
    "the lead does not survive scoring the leader's failed and NaN seeds as the worst seen",
    "`cloudrl resume` retries failed runs. If the failures are its own, it takes more --seeds.",
)


@dataclass(frozen=True)
class Comparison:
    a: int
    b: int
    difference: float  # a's mean less b's
    ci: Interval | None = None  # of this difference alone
    p: float | None = None
    p_holm: float | None = None  # None where the pair cannot be tested
    winner: int | None = None
    seeds_needed: int | None = None  # a side, for a fresh comparison to find this gap 4 times in 5
    p_corrected: float | None = None  # Holm's, raised by the shuffle test where that is needed
    withheld: str | None = None  # why there is no verdict, unless it is just too close to call
    remedy: str | None = None
    next_seeds: int | None = None  # a side, for its next planned look, if that is worth taking

    def withhold(self, objection: Objection) -> "Comparison":
        needed = self.seeds_needed if objection in (FEW_SEEDS, LUCK) else None
        cause, remedy = objection
        return replace(self, winner=None, seeds_needed=needed, withheld=cause, remedy=remedy)


def iqm(scores: ArrayLike) -> Array:
    """Average the middle half, along the last axis."""
    ordered = np.sort(scores)
    cut = ordered.shape[-1] // 4
    return np.asarray(ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1))


def mean_interval(scores: Sequence[float]) -> Interval | None:
    if len(scores) < 2:
        return None
    n, mean, variance = (float(each[0]) for each in Moments.of([scores]))
    half = float(margin(math.sqrt(variance / n), n - 1))
    return mean - half, mean + half


def compare(
    groups: Sequence[Sequence[float]],
    pairs: Sequence[Pair],
    maximise: bool = True,
    objections: Mapping[Pair, Objection] | None = None,
    at_worst: Sequence[Sequence[float]] | None = None,
    by_ranks: bool = False,
) -> list[Comparison]:
    """Judge pairs within tasks, correcting over those that could have a winner.

    Pairs with `objections` get no verdict. A win must hold on the winner's scores `at_worst` too.
    """
    if not pairs:
        return []
    moments, (a, b) = Moments.of(groups), np.array(pairs).T
    tasks = np.arange(len(groups))  # each is numbered for its first group
    for ours, theirs in ((a, b), (b, a)) * 2:  # twice, to get past a baseline
        np.minimum.at(tasks, ours, tasks[theirs])
    comparisons = _by_ranks(groups, pairs) if by_ranks else _uncorrected(moments, a, b)

    too_few = np.minimum(moments.n[a], moments.n[b]) < FEWEST_SEEDS
    for index, pair in enumerate(pairs):
        if objection := (objections or {}).get(pair, FEW_SEEDS if too_few[index] else None):
            comparisons[index] = comparisons[index].withhold(objection)
    tested = [index for index, each in enumerate(comparisons) if not each.withheld]
    a, b = a[tested], b[tested]

    def judge(scores: Sequence[Sequence[float]]) -> tuple[Array, Array, Array]:
        """Return Holm's p, the corrected p and the leader of each pair."""
        if by_ranks:
            tests = [rank_test([scores[i]], [scores[j]]) for i, j in zip(a, b, strict=True)]
            gap, p = np.array(tests).reshape(-1, 2).T
            p_holm = p_corrected = holm(p)
        else:
            of = Moments.of(scores)
            gap, (p_holm, p_corrected) = of.mean[a] - of.mean[b], corrected_p(of, tasks, a, b)
        return p_holm, p_corrected, np.asarray(np.where((gap > 0) == maximise, a, b))

    p_holm, p_corrected, leader = judge(groups)
    survives = np.ones(len(tested), bool)
    for group in np.unique(leader[p_corrected < ALPHA]):
        if at_worst and at_worst[group] != groups[group]:
            _, worse_p, leads = judge([*groups[:group], at_worst[group], *groups[group + 1 :]])
            survives &= (worse_p < ALPHA) & (leads == group) | (leader != group)

    for place, index in enumerate(tested):
        p = float(p_corrected[place])
        each = replace(comparisons[index], p_holm=float(p_holm[place]), p_corrected=p)
        if p < ALPHA and survives[place]:
            each = replace(each, winner=int(leader[place]), seeds_needed=None)
        elif p_holm[place] < ALPHA:
            each = each.withhold(FAILURES if p < ALPHA else LUCK)
        comparisons[index] = each
    return comparisons


def _by_ranks(groups: Sequence[Sequence[float]], pairs: Sequence[Pair]) -> list[Comparison]:
    means = [float(np.mean(scores)) for scores in groups]
    tests = ((a, b, rank_test([groups[a]], [groups[b]])) for a, b in pairs)
    return [Comparison(a, b, means[a] - means[b], p=test.p) for a, b, test in tests]


def _uncorrected(moments: Moments, a: Array, b: Array) -> list[Comparison]:
    """Compare each pair as if it were the only one, with no verdict."""
    ours, theirs = moments.at(a), moments.at(b)
    test = welch(ours, theirs)
    margins = margin(test.error, test.freedom)
    fewer, variances = np.minimum(ours.n, theirs.n), ours.variance + theirs.variance
    columns = (each.tolist() for each in (a, b, test.gap, margins, test.p, fewer, variances))
    return [
        Comparison(i, j, gap, (gap - half, gap + half), p, seeds_needed=_seeds_needed(gap, spread))
        if seeds > 1
        else Comparison(i, j, gap)
        for i, j, gap, half, p, seeds, spread in zip(*columns, strict=True)
    ]


def _seeds_needed(gap: float, summed_variance: float) -> int | None:
    """Estimate the seeds for 80% power: the normal approximation, with an allowance for t."""
    z_alpha, z_power = 1.96, 0.8416
    if not gap:
        return None
    seeds = ((z_alpha + z_power) * math.sqrt(summed_variance) / gap) ** 2 + z_alpha**2 / 4
    return max(FEWEST_SEEDS, math.ceil(seeds))
