"""Divides a report's 5% chance of a false winner among its verdicts and its looks."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from cloudrl.analysis.boundaries import spending_level
from cloudrl.analysis.significance import ALPHA, FEWEST_SEEDS, Share

# Of a report on several tasks. The shuffle test already holds those within tasks to about this.
WITHIN_TASKS, ACROSS_TASKS = Share(0.7, 1), Share(0.3, 0.3)

_FIRST_LOOK = 0.9  # the rest is kept for looks that nobody has planned

Asked = tuple[float, ...]  # when each of a group's seeds was first submitted, in order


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
