"""How often the report is wrong, on simulated scores: `python -m benchmarks.calibration`."""

import argparse
import itertools

import numpy as np

from cloudrl.analysis.across_tasks import improvement, iqm_with_interval
from cloudrl.analysis.ranks import rank_test
from cloudrl.analysis.significance import ALPHA, Moments, corrected_p, holm
from cloudrl.analysis.statistics import iqm

# Configurations and tasks
SHAPES = [
    *((count, 1) for count in (2, 3, 4, 6, 12, 30, 100)),
    *((2, tasks) for tasks in (2, 3, 5, 10, 26, 57)),
    *((3, 3), (4, 5), (4, 26), (4, 57)),
]


def gaussian(rng, shape):
    return rng.normal(size=shape)


def two_peaked(rng, shape):
    """Each seed either solves the task or does not."""
    return rng.integers(2, size=shape) + rng.normal(0, 0.02, shape)


def skewed(rng, shape):
    return rng.lognormal(size=shape)


def solved_or_not(rng, shape):
    """The same, with exact ties."""
    return rng.integers(2, size=shape).astype(float)


DRAWS = (gaussian, two_peaked, skewed)


def wins(table):
    """The (winner, loser) of each verdict within a task.

    `table[task][configuration]` holds the seeds' scores. This calls the report's own tests, and
    skips only its intervals and words.
    """
    count = len(table[0])
    pairs = np.array(np.triu_indices(count, 1))
    a, b = np.hstack([pairs + task * count for task in range(len(table))])
    groups = Moments.of([scores for task in table for scores in task])
    decided = corrected_p(groups, np.arange(len(groups.n)) // count, a, b)[1] < ALPHA
    ordered = np.where(groups.mean[a] > groups.mean[b], [a, b], [b, a])
    return set(map(tuple, (ordered[:, decided].T % count).tolist()))


def overall_wins(table):
    """The same, of the verdicts across tasks."""
    configurations = list(zip(*table, strict=True))
    pairs = list(itertools.combinations(range(len(configurations)), 2))
    leads, p = np.array([rank_test(configurations[a], configurations[b]) for a, b in pairs]).T
    verdicts = zip(pairs, leads, holm(p), strict=True)
    return {pair if lead > 0 else pair[::-1] for pair, lead, p in verdicts if p < ALPHA}


def simulated_wins(draw, levels, seeds, reports, tasks=1, fewer=None, judge=wins):
    """The wins of each report. With `fewer`, the first configuration has only that many seeds."""
    rng = np.random.default_rng([len(levels), seeds, tasks])
    for _ in range(reports):
        table = (draw(rng, (tasks, len(levels), seeds)) + np.array(levels)[:, None]).tolist()
        yield judge([[first[:fewer], *rest] for first, *rest in table])


def false_winner_rate(draw, configurations, seeds, reports, worse_by=0.0, **options):
    """The share of reports with a winner that is no better. Half are `worse_by` below the rest."""
    levels = [-worse_by * (index % 2) for index in range(configurations)]
    found = simulated_wins(draw, levels, seeds, reports, **options)
    return np.mean([any(levels[a] <= levels[b] for a, b in each) for each in found])


def power(levels, seeds, reports, **options):
    """The share of Gaussian reports in which the first configuration beats the second."""
    found = simulated_wins(gaussian, levels, seeds, reports, **options)
    return np.mean([(0, 1) in each for each in found])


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


def print_false_winners(reports):
    cells = list(itertools.product(DRAWS, (5, 10)))
    print("False winners:", *(f"{draw.__name__}/{seeds}" for draw, seeds in cells))
    # Worse by 1, a two-peaked configuration's good seeds pass for another's bad ones.
    for worse_by, (count, tasks) in itertools.product((0, 1, 10), SHAPES):
        if count > 2 or not worse_by:
            repeats = reports if count * tasks <= 20 else reports // 5
            rates = (
                false_winner_rate(draw, count, seeds, repeats, worse_by, tasks=tasks)
                for draw, seeds in cells
            )
            told = (f"{rate:.1%}" for rate in rates)
            print(f"{count} x {tasks} tasks, half worse by {worse_by}:", *told, flush=True)
    for draw in DRAWS:
        rates = (f"{false_winner_rate(draw, 2, n, reports, fewer=5):.1%}" for n in (10, 20))
        print(f"{draw.__name__}, 5 seeds against 10/20:", *rates)


def print_power(reports):
    for levels in ([3, 0], [5, *[0] * 5], [3, 0, -1000], [5, *[0] * 4, -1000], [10, 0] * 15):
        print(f"Power with 5 seeds, means of {levels} SD: {power(levels, 5, reports):.1%}")


def print_overall(reports):
    cells = list(itertools.product((*DRAWS, solved_or_not), (5, 10)))
    print("False winners across tasks:", *(f"{draw.__name__}/{seeds}" for draw, seeds in cells))
    for count, tasks in ((2, 2), (2, 5), (2, 26), (4, 5), (8, 12)):
        repeats = reports if count * tasks <= 20 else reports // 5
        rates = (
            false_winner_rate(draw, count, seeds, repeats, tasks=tasks, judge=overall_wins)
            for draw, seeds in cells
        )
        print(f"{count} x {tasks} tasks:", *(f"{rate:.1%}" for rate in rates), flush=True)
    for gap in (0.5, 1, 2):
        found = (power([gap, 0], 5, reports, tasks=n, judge=overall_wins) for n in (2, 5, 10, 26))
        print(f"Power with 5 seeds, {gap} SD on 2/5/10/26 tasks:", *(f"{p:.0%}" for p in found))


def print_coverage(reports):
    for draw, tasks in itertools.product((gaussian, two_peaked), (2, 10)):
        shares = (coverage(draw, tasks, seeds, reports // 4) for seeds in (3, 5, 10))
        told = (f"{of_iqm:.0%}/{of_chance:.0%}" for of_iqm, of_chance in shares)
        print(f"Coverage, IQM/improvement, {draw.__name__}, {tasks} tasks, 3/5/10 seeds:", *told)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=2000, help="a fifth of it over 20 groups")
    parts = {"power": print_power, "within": print_false_winners, "overall": print_overall}
    parts["coverage"] = print_coverage
    parser.add_argument("only", nargs="*", help=f"of: {', '.join(parts)}")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        parts[name](arguments.reports)


if __name__ == "__main__":
    main()
