"""Divides a report's 5% chance of a false winner among its verdicts and its looks.

A look is given by its size: the number of seeds, or anything in proportion to that.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache

import numpy as np

from cloudrl.analysis.significance import ALPHA, FEWEST_SEEDS, Array, Share, normal_p

# Of a report on several tasks. The shuffle test already holds those within tasks to about this.
WITHIN_TASKS, ACROSS_TASKS = Share(0.7, 1), Share(0.3, 0.3)

_FIRST_LOOK = 0.9  # the rest is kept for looks that nobody has planned

Asked = tuple[float, ...]  # when each of a group's seeds was first submitted, in order

_CELLS = 201


@lru_cache(maxsize=4096)
def looks(tasks: tuple[tuple[Asked, Asked], ...]) -> tuple[float, ...]:
    """Returns the size of a comparison at each time so far when it could have had a verdict.

    A comparison has two groups on each task. A size is the seeds a side, or their harmonic mean.
    """
    sizes = []
    for time in sorted({time for pair in tasks for asked in pair for time in asked}):
        counts = [(bisect_right(a, time), bisect_right(b, time)) for a, b in tasks]
        if min(map(min, counts)) >= FEWEST_SEEDS:
            sizes.append(sum(2 * a * b / (a + b) for a, b in counts) / len(counts))
    return tuple(sizes)


def of_look(sizes: Sequence[float]) -> Share:
    """Returns the share of the error budget for the last of these looks, which grow in size."""
    if len(sizes) < 2:
        return of_pick(0)
    spent = tuple(ALPHA * _spent(number) for number in range(len(sizes)))
    share = spending_level(tuple(sizes), spent) / ALPHA
    return Share(share, share)


def of_pick(earlier: int) -> Share:
    """Returns the share of a search's pick, which was confirmed after this many others.

    The shuffle test keeps its level, since five seeds a side could pass no lower one.
    """
    return Share(_spent(earlier), 1)


def _spent(earlier: int) -> float:
    """Returns the share of the error that a look may add. All looks together sum to 1."""
    return (1 - _FIRST_LOOK) / (earlier * (earlier + 1)) if earlier else _FIRST_LOOK


@cache
def pocock_level(looks: tuple[int, ...], alpha: float) -> float:
    """Finds the two-sided level at which these looks together err at the rate `alpha`."""
    return _solve(lambda z: sum(_crossings(looks, [z] * len(looks))), alpha)


@cache
def spending_level(looks: tuple[float, ...], spent: tuple[float, ...]) -> float:
    """Finds the last look's level, given the chance of error that is `spent` on each look."""
    from scipy.special import ndtri  # type: ignore[import-untyped]

    if len(looks) == 1:
        return spent[0]
    earlier = [-ndtri(spending_level(looks[:n], spent[:n]) / 2) for n in range(1, len(looks))]
    *_, paths = _paths(looks, [*earlier, 0])
    return _solve(lambda z: _crossing(*paths, z * math.sqrt(looks[-1])), spent[-1])


def _solve(error: Callable[[float], float], wanted: float) -> float:
    """Finds, by bisection, the level of the z at which `error` is as wanted."""
    low, high = 1.0, 8.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if error(middle) > wanted else (low, middle)
    return float(normal_p(high))


def _crossings(looks: Sequence[float], zs: Sequence[float]) -> Iterator[float]:
    """Yields for each look the chance that equal groups first pass its z there."""
    for paths, size, z in zip(_paths(looks, zs), looks, zs, strict=True):
        yield _crossing(*paths, z * math.sqrt(size))


def _crossing(sums: Array, chances: Array, deviation: float, bound: float) -> float:
    beyond = (normal_p((bound - sums) / deviation) + normal_p((bound + sums) / deviation)) / 2
    return float(beyond @ chances)


def _paths(looks: Sequence[float], zs: Sequence[float]) -> Iterator[tuple[Array, Array, float]]:
    """Yields, before each look, the sums that passed no z, their chances and the next step's SD."""
    from scipy.special import ndtr

    sums, chances = np.zeros(1), np.ones(1)
    for before, size, z in zip((0, *looks), looks, zs, strict=False):
        deviation = math.sqrt(size - before)
        yield sums, chances, deviation
        edges = np.linspace(-z, z, _CELLS + 1) * math.sqrt(size)
        chances = np.diff(ndtr((edges[:, None] - sums) / deviation), axis=0) @ chances
        sums = (edges[1:] + edges[:-1]) / 2
