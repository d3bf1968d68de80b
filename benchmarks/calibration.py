"""How often the report is wrong, on simulated scores: `python -m benchmarks.calibration`."""

import itertools

import numpy as np

from cloudrl.results.across_tasks import improvement, iqm_with_interval
from cloudrl.results.statistics import compare, iqm


def gaussian(rng, shape):
    return rng.normal(size=shape)


def two_peaked(rng, shape):
    """Each seed either solves the task or does not."""
    return rng.integers(2, size=shape) + rng.normal(0, 0.02, shape)


def winner_rate(draw, configurations, seeds, reports, gap=0.0, fewer=None):
    """The share of reports that name a winner. The first configuration is `gap` better.

    With `fewer`, it has only that many of the seeds.
    """
    rng = np.random.default_rng(0)
    pairs = list(itertools.combinations(range(configurations), 2))
    named = 0
    for scores in draw(rng, (reports, configurations, seeds)):
        scores[0] += gap
        groups = [scores[0, :fewer].tolist(), *scores[1:].tolist()]
        winners = {each.winner for each in compare(groups, pairs)} - {None}
        named += 0 in winners if gap else bool(winners)
    return named / reports


def coverage(draw, tasks, seeds, reports):
    """How often the intervals of the IQM, and of the probability of improvement, hold the truth."""
    rng = np.random.default_rng(0)
    levels = np.linspace(0, 1, tasks)[:, None]

    def sample(count, lead=0.0):
        return levels + lead + 0.3 * draw(rng, (tasks, count))

    truths = iqm(sample(10**5).ravel()), np.mean(sample(10**5, 0.1) > sample(10**5))
    hits = np.zeros(2)
    for _ in range(reports):
        ours, theirs = list(sample(seeds, 0.1)), list(sample(seeds))
        intervals = iqm_with_interval(theirs)[1], improvement(ours, theirs)[1]
        hits += [low <= truth <= high for (low, high), truth in zip(intervals, truths, strict=True)]
    return hits / reports


def main():
    for draw, count in itertools.product((gaussian, two_peaked), (2, 6)):
        rates = (f"{winner_rate(draw, count, seeds, 4000):.1%}" for seeds in (3, 5, 10))
        print(f"False winners, {draw.__name__}, {count} configurations, 3/5/10 seeds:", *rates)
    for draw in (gaussian, two_peaked):
        rates = (f"{winner_rate(draw, 2, seeds, 4000, fewer=5):.1%}" for seeds in (10, 20))
        print(f"False winners, {draw.__name__}, 5 seeds against 10/20:", *rates)
    print(f"A gap of 3 SD is found with 5 seeds: {winner_rate(gaussian, 2, 5, 4000, gap=3):.1%}")
    for draw, tasks in itertools.product((gaussian, two_peaked), (2, 10)):
        shares = (coverage(draw, tasks, seeds, 500) for seeds in (3, 5, 10))
        told = (f"{of_iqm:.0%}/{of_chance:.0%}" for of_iqm, of_chance in shares)
        print(f"Coverage, IQM/improvement, {draw.__name__}, {tasks} tasks, 3/5/10 seeds:", *told)


if __name__ == "__main__":
    main()
