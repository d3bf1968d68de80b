"""Compares groups of scores, with 95% intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cloudrl.analysis.intervals import Interval, difference_intervals
from cloudrl.analysis.ranks import rank_test
from cloudrl.analysis.significance import (
    ALPHA,
    FEWEST_SEEDS,
    Array,
    Moments,
    Share,
    corrected_p,
    holm,
    welch,
)

Pair = tuple[int, int]


class Objection(NamedTuple):
    """Holds the cause of a withheld verdict, and what would settle it."""

    cause: str
    remedy: str
    wants_seeds: bool = False  # so it helps to know how many


LUCK = Objection(
    "lucky seeds could make such a gap in a report of this size",
    "Submit the best few alone, under a new --name and with more, fresh --seeds.",
    wants_seeds=True,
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
    p_corrected: float | None = None  # for all of the report's verdicts and looks
    withheld: str | None = None  # why there is no verdict, unless it is just too close to call
    remedy: str | None = None
    next_seeds: int | None = None  # a side, for its next planned look, if that is worth taking

    def withhold(self, objection: Objection) -> "Comparison":
        cause, remedy, wants_seeds = objection
        needed = self.seeds_needed if wants_seeds else None
        return replace(self, winner=None, seeds_needed=needed, withheld=cause, remedy=remedy)


def compare(
    groups: Sequence[Sequence[float]],
    pairs: Sequence[Pair],
    maximise: bool = True,
    objections: Mapping[Pair, Objection] | None = None,
    shares: Mapping[Pair, Share] | None = None,
    by_ranks: bool = False,
) -> list[Comparison]:
    """Judges pairs within tasks, correcting over those without `objections`, which get no verdict.

    `shares` gives the part of ALPHA that each may spend, which is otherwise all of it.
    """
    if not pairs:
        return []
    (a, b), objections, shares = np.array(pairs).T, objections or {}, shares or {}
    tasks = np.arange(len(groups))  # each is numbered for its first group
    for ours, theirs in ((a, b), (b, a)) * 2:  # twice, to get past a baseline
        np.minimum.at(tasks, ours, tasks[theirs])
    comparisons = _by_ranks(groups, pairs) if by_ranks else _uncorrected(groups, a, b)
    for index, pair in enumerate(pairs):
        if pair in objections:
            comparisons[index] = comparisons[index].withhold(objections[pair])
    tested = [index for index, pair in enumerate(pairs) if pair not in objections]
    a, b = a[tested], b[tested]
    own = np.reshape([shares.get(pairs[index], Share()) for index in tested], (-1, 2))

    if by_ranks:
        tests = [rank_test([groups[i]], [groups[j]]) for i, j in zip(a, b, strict=True)]
        gap, p = np.reshape(tests, (-1, 2)).T
        p_holm = holm(p)
        p_corrected = np.minimum(p_holm / own[:, 0], 1)
    else:
        moments = Moments.of(groups)
        gap = moments.mean[a] - moments.mean[b]
        p_holm, p_corrected = corrected_p(moments, tasks, a, b, own)
    leader = np.where((gap > 0) == maximise, a, b)

    for place, index in enumerate(tested):
        each = replace(
            comparisons[index], p_holm=float(p_holm[place]), p_corrected=float(p_corrected[place])
        )
        if p_corrected[place] < ALPHA:
            each = replace(each, winner=int(leader[place]), seeds_needed=None)
        elif p_holm[place] < ALPHA * own[place, 0]:
            each = each.withhold(LUCK)
        comparisons[index] = each
    return comparisons


def _by_ranks(groups: Sequence[Sequence[float]], pairs: Sequence[Pair]) -> list[Comparison]:
    means = [float(np.mean(scores)) for scores in groups]
    tests = ((a, b, rank_test([groups[a]], [groups[b]])) for a, b in pairs)
    return [Comparison(a, b, means[a] - means[b], p=test.p) for a, b, test in tests]


def _uncorrected(groups: Sequence[Sequence[float]], a: Array, b: Array) -> list[Comparison]:
    """Compares each pair as if it were the only one, with no verdict."""
    moments = Moments.of(groups)
    ours, theirs = moments.at(a), moments.at(b)
    test, intervals = welch(ours, theirs), difference_intervals(groups, a, b)
    fewer, variances = np.minimum(ours.n, theirs.n), ours.variance + theirs.variance
    columns = (each.tolist() for each in (a, b, test.gap, test.p, fewer, variances))
    return [
        Comparison(i, j, gap, ci, p, seeds_needed=_seeds_needed(gap, spread))
        if seeds > 1
        else Comparison(i, j, gap)
        for ci, i, j, gap, p, seeds, spread in zip(intervals, *columns, strict=True)
    ]


def _seeds_needed(gap: float, summed_variance: float) -> int | None:
    """Estimates the seeds for 80% power: the normal approximation, with an allowance for t."""
    z_alpha, z_power = 2.005, 0.8416  # at the level of a first look
    if not gap:
        return None
    seeds = ((z_alpha + z_power) * math.sqrt(summed_variance) / gap) ** 2 + z_alpha**2 / 4
    return max(FEWEST_SEEDS, math.ceil(seeds))
