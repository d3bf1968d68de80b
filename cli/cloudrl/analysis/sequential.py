"""Gives verdicts on seeds that were added in rounds, with a look after each round.

Every look at every pair runs at Pocock's level over the number of pairs, so that stopping at the
first winner names no more false ones than a single test would.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cloudrl.analysis.error_budget import pocock_level
from cloudrl.analysis.ranks import rank_test
from cloudrl.analysis.significance import ALPHA, FEWEST_SEEDS, Array, Moments, pair_p, welch
from cloudrl.analysis.statistics import Pair

_HOPE = 1.28  # a pair is given up once it is this many deviations short of winning at the end


@dataclass(frozen=True)
class Rounds:
    seeds: list[int]  # in the order that they are added
    looks: list[int]  # how many of them each look has

    @classmethod
    def of(cls, seeds: list[int], size: int) -> "Rounds":
        return cls(seeds, [*range(size, len(seeds), size), len(seeds)])

    def level(self, share: float = 1) -> float:
        return pocock_level(tuple(self.looks), ALPHA * share)


class Standing(NamedTuple):
    winner: int | None
    p_corrected: float  # the least of its looks, to be read against ALPHA
    next_seeds: int | None  # what each side should have for the next look, if that is worth taking
    rests_on_failures: bool


def follow(
    rounds: Rounds,
    groups: Sequence[Sequence[float]],
    pairs: Sequence[Pair],
    maximise: bool = True,
    worst: Sequence[float] = (),
    by_ranks: bool = False,
    share: float = 1,
) -> list[Standing]:
    """Judges each pair at the looks that it has had.

    A group has the scores of the seeds that have ended, in order, with NaN for a failure. A lead
    must hold with the leader's failures scored as its `worst`. All may spend `share` of ALPHA.
    """
    from scipy.special import ndtri  # type: ignore[import-untyped]

    (a, b), level = np.array(pairs).T, rounds.level(share) / len(pairs)
    winner, least, doubted = np.full(len(a), -1), np.ones(len(a)), np.zeros(len(a), bool)
    following, ended = np.full(len(a), rounds.looks[0]), np.array(list(map(len, groups)))
    for count, then in zip(rounds.looks, [*rounds.looks[1:], 0], strict=True):
        now = np.flatnonzero((np.minimum(ended[a], ended[b]) >= count) & (winner < 0))
        scored = [[x for x in each[:count] if not math.isnan(x)] for each in groups]
        gap, p, t = _test(scored, scored, a[now], b[now], by_ranks)
        leader, other = np.where((gap > 0) == maximise, [a[now], b[now]], [b[now], a[now]])
        holds = p < level
        if any(len(each) < min(count, n) for each, n in zip(scored, ended, strict=True)):
            filled = [
                np.nan_to_num(g[:count], nan=w).tolist() for g, w in zip(groups, worst, strict=True)
            ]
            lead, p_at_worst, _ = _test(filled, scored, leader, other, by_ranks)
            holds &= (p_at_worst < level) & ((lead > 0) == maximise)
        winner[now], doubted[now] = np.where(holds, leader, -1), (p < level) & ~holds
        least[now] = np.minimum(least[now], p * ALPHA / level)
        share = count / rounds.looks[-1]
        is_futile = t < ndtri(1 - level / 2) * math.sqrt(share) - _HOPE * math.sqrt(1 - share)
        following[now] = np.where(holds | is_futile, 0, then)
    columns = (each.tolist() for each in (winner, least, following, doubted))
    return [
        Standing(None if w < 0 else w, p, n or None, d) for w, p, n, d in zip(*columns, strict=True)
    ]


def _test(
    ours: Sequence[Sequence[float]],
    theirs: Sequence[Sequence[float]],
    a: Array,
    b: Array,
    by_ranks: bool,
) -> tuple[Array, Array, Array]:
    """Returns each pair's lead, p and size of t. With too few seeds, it stays open."""
    from scipy.special import ndtri

    one, other = (
        Moments.of([s or [0] for s in side]).at(i) for side, i in ((ours, a), (theirs, b))
    )
    if by_ranks:
        tests = [rank_test([ours[i] or [0]], [theirs[j] or [0]]) for i, j in zip(a, b, strict=True)]
        gap, p = np.array(tests).reshape(-1, 2).T
        t = -ndtri(p / 2)
    else:
        test = welch(one, other)
        gap, p = test.gap, pair_p(one, other)
        t = np.divide(np.abs(gap), test.error, out=np.where(gap, np.inf, 0.0), where=test.error > 0)
    is_few = np.minimum(one.n, other.n) < FEWEST_SEEDS
    return gap, np.where(is_few, 1, p), np.where(is_few, np.inf, t)
