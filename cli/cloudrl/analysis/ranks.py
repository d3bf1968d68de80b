"""Computes an exact rank-sum test, on one task or stratified over several.

Its null is every way to deal each task's scores between the two sides, so ties cost it nothing.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from cloudrl.analysis.significance import SMALLEST_P, Array

# More seeds a side are split into strata, which keeps the test exact and its cost linear.
_MOST_SEEDS = 20

Scores = Sequence[float]


class RankTest(NamedTuple):
    lead: int  # positive if our runs outrank theirs
    p: float  # two-sided


class _Stratum(NamedTuple):
    ranks: tuple[int, ...]  # of all its scores, in order; doubled, and centred on zero
    ours: int  # how many of them are ours
    divisor: int  # of its rank sum, so that each task counts alike


def rank_test(ours: Sequence[Scores], theirs: Sequence[Scores]) -> RankTest:
    """Tests two configurations, each given as its scores on every task."""
    # Tasks with the very same scores are one piece of evidence: the script may ignore the task.
    tasks = dict.fromkeys(zip(map(tuple, ours), map(tuple, theirs), strict=True))
    found = [each for a, b in tasks for each in _strata(a, b)]
    scale = max(stratum.divisor for stratum, _ in found)
    lead = sum(round(total * scale / stratum.divisor) for stratum, total in found)
    tail = _tail(tuple(sorted(stratum for stratum, _ in found)), scale)
    return RankTest(lead, min(1.0, max(SMALLEST_P, float(tail[abs(lead)]))))


def _strata(a: Scores, b: Scores) -> Iterator[tuple[_Stratum, int]]:
    """Yields a task's strata, each with the sum of our ranks in it."""
    count = math.ceil(min(len(a), len(b)) / _MOST_SEEDS)
    for ours, theirs in ((a[first::count], b[first::count]) for first in range(count)):
        ordered = sorted([*ours, *theirs])
        rank = {
            x: bisect_left(ordered, x) + bisect_right(ordered, x) - len(ordered) for x in ordered
        }
        ranks = tuple(rank[x] for x in ordered)
        yield (
            _Stratum(ranks, len(ours), len(ours) * len(theirs) * count),
            sum(map(rank.__getitem__, ours)),
        )


@lru_cache(maxsize=256)
def _tail(strata: tuple[_Stratum, ...], scale: int) -> Array:
    """Returns, for each size of lead, the chance of one at least as large for either side."""
    chances = reduce(np.convolve, (_scaled_null(stratum, scale) for stratum in strata))
    sizes = np.abs(np.arange(len(chances)) - len(chances) // 2)
    return np.cumsum(np.bincount(sizes, chances)[::-1])[::-1]


@lru_cache(maxsize=4096)
def _scaled_null(stratum: _Stratum, scale: int) -> Array:
    """Returns the chance of each scaled rank sum, with zero in the middle."""
    ranks, ours, divisor = stratum
    drawn, most = min(ours, len(ranks) - ours), ours * (len(ranks) - ours)
    ways = np.zeros((drawn + 1, 2 * most + 1))  # by how many ranks are drawn, and their sum
    ways[0, most] = 1
    for rank in ranks:
        ways[1:] += np.roll(ways[:-1], rank, axis=1)
    chances = ways[drawn] / ways[drawn].sum()
    sums = np.round(np.arange(-most, most + 1) * scale / divisor).astype(int)
    return np.bincount(sums - sums[0], chances if drawn == ours else chances[::-1])
