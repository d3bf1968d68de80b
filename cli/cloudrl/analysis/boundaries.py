"""Finds the significance level for each of several looks at growing data.

A look is given by its size: the number of seeds, or anything in proportion to that.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from cloudrl.analysis.significance import Array, normal_p

_CELLS = 201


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
