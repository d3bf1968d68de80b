"""How often each 95% interval holds the truth, and how wide it is: `python -m benchmarks.coverage`.

A cell is the coverage of the intervals that were shown, then their median width, then the share
that was shown if that is not all. A curve's band is the interval of a mean or an IQM at each step.

A mean's cell has 15,000 samples. A difference's figure is the worst over equal and unequal counts
and scales. The width is the median, against Student's. With 5 / 10 seeds:

    Scores                          Mean       Student's  Width      Difference
    Gaussian                        95 / 95    95 / 95    1.0 / 1.0  95
    Two-peaked                      94 / 100   94 / 94    1.0 / 1.0  94
    Solved four times in five       100 / 100  66 / 88    1.6 / 1.8  100
    Log-normal                      94 / 98    82 / 84    1.6 / 1.8  94
    Log-normal, far from zero       83 / 88    82 / 84    1.1 / 1.4  85
    Two-peaked, failing one in five 67 / 88    66 / 88    1.3 / 1.3  68

In the last two rows the seeds may miss the rare outcome, and then no method can tell them from a
Gaussian sample.

Across tasks, each figure is the worst over 2, 5, 10 and 26 tasks, six kinds of score, and scales
with and without references. A cell has 300 reports, or 2,400 where those gave under 94.5%. A band
holds at each point alone, and not at all of them at once.

    Coverage                        3 seeds  5   10  5 and 10 mixed
    IQM                             96       95  95  95
    Probability of improvement      98       97  96  96
    Profile, at its worst threshold 96       95  95  94

Without references the scale errs alike on every task, so more tasks narrow the interval less. With
5 Gaussian seeds, the IQM's is 0.58, 0.39, 0.31 and 0.26 wide on 2, 5, 10 and 26 tasks.
"""

import argparse
import itertools
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.calibration import gaussian, skewed, solved_or_not, two_peaked
from cloudrl.analysis.across_tasks import improvement, iqm_with_interval, profile
from cloudrl.analysis.intervals import difference_intervals, iqm, mean_intervals

POPULATION = 400  # quantiles that stand for a task's whole distribution
THRESHOLDS = np.linspace(0.1, 0.9, 5)


def mostly_solved(rng, shape):
    """Four seeds in five solve the task."""
    return (rng.random(shape) < 0.8).astype(float)


def rarely_failing(rng, shape):
    """The same with noise, so that five seeds that all solve it look Gaussian."""
    return mostly_solved(rng, shape) + rng.normal(0, 0.02, shape)


def shifted_skewed(rng, shape):
    """Log-normal, but far from zero."""
    return 10 + skewed(rng, shape)


KINDS = (gaussian, two_peaked, solved_or_not, mostly_solved, skewed)
HARD_KINDS = (shifted_skewed, rarely_failing)
SCALES = {
    "references": {},
    "references, like tasks": {"spread": 0},
    "no references": {"references": False},
    "no references, far ahead": {"references": False, "lead": 2},
    "no references, far behind": {"references": False, "lead": -2},
}


class Coverage(NamedTuple):
    covered: float
    width: float
    shown: float

    @classmethod
    def of(cls, low, high, truth):
        """An interval that is not shown has NaN for its ends."""
        shown = ~np.isnan(low)
        if not shown.any():
            return cls(np.nan, np.nan, 0)
        holds = (low - 1e-9 <= truth) & (truth <= high + 1e-9)
        return cls(holds[shown].mean(), np.median((high - low)[shown]), shown.mean())

    def __str__(self):
        share = f" ({self.shown:.0%})" if self.shown < 0.995 else ""
        return f"{self.covered:.1%} {self.width:.2f}{share}" if self.shown else "not shown"


@cache
def population(draw):
    shares = (np.arange(POPULATION) + 0.5) / POPULATION
    return np.quantile(draw(np.random.default_rng(1), 10**6), shares, method="nearest")


@cache
def true_mean(draw):
    return draw(np.random.default_rng(1), 10**6).mean()


def of_mean(draw, seeds, reports):
    scores = draw(np.random.default_rng(seeds), (reports, seeds))
    return Coverage.of(*mean_intervals(scores), true_mean(draw))


def of_students(draw, seeds, reports):
    """Student's interval as it is, whatever the scores."""
    from scipy import stats

    scores = draw(np.random.default_rng(seeds), (reports, seeds))
    half = stats.t.ppf(0.975, seeds - 1) * scores.std(axis=1, ddof=1) / seeds**0.5
    return Coverage.of(scores.mean(axis=1) - half, scores.mean(axis=1) + half, true_mean(draw))


def of_difference(draw, seeds, reports, others=None, factor=1):
    """The first configuration's scores are `factor` times as large as the second's."""
    rng, places = np.random.default_rng(seeds), np.arange(reports)
    groups = [*factor * draw(rng, (reports, seeds)), *draw(rng, (reports, others or seeds))]
    found = difference_intervals(groups, places, places + reports)
    ends = np.array([each or (np.nan, np.nan) for each in found]).T
    return Coverage.of(*ends, (factor - 1) * true_mean(draw))


def across_tasks(draw, counts, reports, references=True, spread=1.0, lead=0.1):
    """Of the IQM, the probability of improvement, and the profile at its worst threshold.

    `counts` has each task's seeds. The tasks' levels span `spread`, and a rival is behind by
    `lead`. Without references, the truth is on each report's own scale.
    """
    rng, tasks = np.random.default_rng([len(counts), *counts]), len(counts)
    levels, whole = np.linspace(0, spread, tasks), 0.3 * population(draw)
    chance = np.mean((np.sign(whole[:, None] + lead - whole) + 1) / 2)
    rows = defaultdict(list)
    for _ in range(reports):
        ours, theirs = (
            [level - lag + 0.3 * draw(rng, n) for level, n in zip(levels, counts, strict=True)]
            for lag in (0, lead)
        )
        rows["improvement"].append([*(improvement(ours, theirs)[1] or [np.nan] * 2), chance])
        truth = levels[:, None] + whole
        if not references:
            for task, both in enumerate(map(np.concatenate, zip(ours, theirs, strict=True))):
                ours[task] = (ours[task] - both.min()) / np.ptp(both)
                truth[task] = (truth[task] - both.min()) / np.ptp(both)
        ci = iqm_with_interval(ours, not references)[1] or [np.nan] * 2
        rows["IQM"].append([*ci, iqm(truth.ravel())])
        band = profile(ours, THRESHOLDS, not references)[1] or [THRESHOLDS * np.nan] * 2
        rows["profile"].append([*band, (truth.reshape(-1, 1) > THRESHOLDS).mean(axis=0)])
    at_thresholds = [Coverage.of(*each) for each in np.transpose(rows.pop("profile"))]
    found = {name: Coverage.of(*np.transpose(each)) for name, each in rows.items()}
    return found | {"profile": min(at_thresholds)}


def print_means(reports):
    for draw in (*KINDS, *HARD_KINDS):
        print(draw.__name__)
        for name, measure in (("Student's alone", of_students), ("mean", of_mean)):
            cells = (f"{n}: {measure(draw, n, reports * 50)}" for n in (3, 4, 5, 10, 20))
            print(f"  {name}, by seeds", *cells, sep=" | ")
        for factor in (1, 3):
            cells = (
                f"{n} and {others}: {of_difference(draw, n, reports * 50, others, factor)}"
                for n, others in ((5, 5), (10, 10), (5, 10), (10, 5))
            )
            print(f"  difference, the first {factor} times as large", *cells, sep=" | ")


def print_across(reports):
    seeds = ([3], [5], [10], [5, 10])  # which the tasks take in turn
    for draw, own, tasks in itertools.product((*KINDS, rarely_failing), seeds, (2, 5, 10, 26)):
        counts = np.resize(own, tasks).tolist()
        for scale, options in SCALES.items():
            found = across_tasks(draw, counts, reports, **options)
            if any(each.covered < 0.945 for each in found.values()):  # too near 93% to tell
                found = across_tasks(draw, counts, reports * 8, **options)
            cells = (f"{name}: {each}" for name, each in found.items())
            print(f"{draw.__name__}, {own} seeds, {tasks} tasks, {scale}", *cells, sep=" | ")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--reports", type=int, default=300, help="50 times as many for means")
    parts = {"means": print_means, "across": print_across}
    parser.add_argument("only", nargs="*", help=f"of: {', '.join(parts)}")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        parts[name](arguments.reports)


if __name__ == "__main__":
    main()
