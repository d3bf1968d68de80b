"""How often the report is wrong, on simulated scores: `python -m benchmarks.calibration`.

A cell has 2,000 reports, so a rate of 5% is known to within about 1 point. It has 400 among over 20
groups (2 points), and 20,000 for several looks at two groups (0.3 points). benchmarks/README.md
has the main figures, and these are the others.

With half of the configurations worse, by 1 or by 10, at most 4.3% of reports name a false winner.
With 5 seeds against 10 or 20, at most 4.2% do. Over several looks, this share of studies does, at
the worst of 2 or 6 configurations on one task, and 2 or 4 on five:

    Looks at                     Gaussian  Two-peaked  Skewed
    5, 10 and 20 seeds           4.0%      2.5%        1.6%
    10, 20 and 40 seeds          4.5%      4.4%        2.3%
    Every size from 5 to 15      3.7%      2.5%        1.9%
    Three picks of a search      3.8%      3.0%        1.8%

With 5 seeds, a gap of 3 standard deviations is found in 98% of reports, or 94% beside a third
configuration that is 1,000 below. For a search's first, second and third pick it is found in 97%,
56% and 34%. A gap of 5 for one of 6 configurations is found in 99%. With 5 seeds and then 10, gaps
of 1 and 2 are found in 29% and 87%.

The verdict across tasks may spend 1.35% at a first look. Its ties have 2 to 8 configurations on 2
to 26 tasks. With 5 seeds it finds a gap on every task this often:

    Standard deviations  2 tasks  5     10    26
    0.5                  6%       18%   43%   89%
    2                    90%      100%  100%  100%
"""

import argparse
import itertools

import numpy as np

from cloudrl.analysis.error_budget import ACROSS_TASKS, WITHIN_TASKS, of_look, of_pick
from cloudrl.analysis.ranks import rank_test
from cloudrl.analysis.significance import ALPHA, Moments, corrected_p, holm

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


def wins(table, looks=(), share=None):
    """The (winner, loser) of each verdict within a task.

    `table[task][configuration]` holds the seeds' scores. This calls the report's own tests, and
    skips only its intervals and words. `looks` are the seeds of each report so far.
    """
    count = len(table[0])
    pairs = np.array(np.triu_indices(count, 1))
    a, b = np.hstack([pairs + task * count for task in range(len(table))])
    groups = Moments.of([scores for task in table for scores in task])
    share = share or of_look(looks)
    share = share.of(WITHIN_TASKS) if len(table) > 1 else share
    decided = corrected_p(groups, np.arange(len(groups.n)) // count, a, b, share)[1] < ALPHA
    ordered = np.where(groups.mean[a] > groups.mean[b], [a, b], [b, a])
    return set(map(tuple, (ordered[:, decided].T % count).tolist()))


def overall_wins(table, looks=()):
    """The same, of the verdicts across tasks."""
    configurations = list(zip(*table, strict=True))
    pairs = list(itertools.combinations(range(len(configurations)), 2))
    leads, p = np.array([rank_test(configurations[a], configurations[b]) for a, b in pairs]).T
    verdicts = zip(pairs, leads, holm(p), strict=True)
    level = ALPHA * of_look(looks).of(ACROSS_TASKS).test
    return {pair if lead > 0 else pair[::-1] for pair, lead, p in verdicts if p < level}


def all_wins(table, looks=()):
    """The same, of every verdict that a reader is shown."""
    return wins(table, looks) | (overall_wins(table, looks) if len(table) > 1 else set())


def simulated_wins(draw, levels, seeds, reports, tasks=1, fewer=None, judge=all_wins):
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


def peeked(draw, levels, looks, reports, tasks=1):
    """The wins of each study that adds seeds by hand, over all its reports and their verdicts."""
    rng = np.random.default_rng([len(levels), *looks, tasks])
    for _ in range(reports):
        scores = draw(rng, (tasks, len(levels), looks[-1])) + np.array(levels)[:, None]
        found = set()
        for count, seeds in enumerate(looks, 1):
            found |= all_wins(scores[..., :seeds].tolist(), looks[:count])
        yield found


def extended(draw, gap, picks, reports):
    """How often a search names a winner against the defaults, if it confirms this many picks."""
    rng, found = np.random.default_rng(picks), []
    for _ in range(reports):
        defaults, *tuned = draw(rng, (picks + 1, 5))
        tables = ([[(each + gap).tolist(), defaults.tolist()]] for each in tuned)
        found.append([bool(wins(table, share=of_pick(n))) for n, table in enumerate(tables)])
    return np.array(found)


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


def print_looks(reports):
    for looks in ((5, 10, 20), (10, 20, 40), tuple(range(5, 16))):
        for count, tasks in ((2, 1), (6, 1), (2, 5), (4, 5)):
            repeats = reports * 10 if count * tasks == 2 else reports  # these come nearest to 5%
            studies = (peeked(draw, [0] * count, looks, repeats, tasks) for draw in DRAWS)
            rates = (np.mean(list(map(bool, each))) for each in studies)
            told = (f"{rate:.1%}" for rate in rates)
            print(f"False winners, looks at {looks}, {count} x {tasks} tasks:", *told, flush=True)
    for gap, looks in itertools.product((1, 2), ((5,), (5, 10), (10,), (5, 10, 20), (20,))):
        found = np.mean([(0, 1) in each for each in peeked(gaussian, [gap, 0], looks, reports)])
        print(f"Power, {gap} SD, looks at {looks}: {found:.0%}")
    rates = (f"{extended(draw, 0, 3, reports).any(axis=1).mean():.1%}" for draw in DRAWS)
    print("False winners against the defaults, over 3 picks:", *rates)
    found = extended(gaussian, 3, 3, reports).mean(axis=0)
    print("Power against the defaults, 3 SD, pick 1/2/3:", *(f"{each:.0%}" for each in found))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--reports", type=int, default=2000, help="a fifth of it over 20 groups")
    parts = {"power": print_power, "within": print_false_winners, "overall": print_overall}
    parts["looks"] = print_looks
    parser.add_argument("only", nargs="*", help=f"of: {', '.join(parts)}")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        parts[name](arguments.reports)


if __name__ == "__main__":
    main()
