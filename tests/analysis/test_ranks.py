import itertools
import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import DRAWS, false_winner_rate, overall_wins, power, solved_or_not
from cloudrl.analysis.ranks import rank_test
from tests.analysis.made_up import from_table, reported


def lead(ours, theirs):
    return np.sign(np.subtract.outer(ours, theirs)).mean()


def deals(ours, theirs):
    scores = np.array([*ours, *theirs])
    for chosen in map(list, itertools.combinations(range(len(scores)), len(ours))):
        yield lead(scores[chosen], np.delete(scores, chosen))


@pytest.mark.parametrize(
    "sizes", [[(5, 5)], [(3, 6)], [(6, 3)], [(3, 4), (4, 3)], [(2, 3), (3, 4)]]
)
@pytest.mark.parametrize("seed", range(5))
def test_the_p_is_that_of_dealing_the_scores_every_way(sizes, seed):
    rng = np.random.default_rng(seed)
    tasks = [(rng.integers(1, 4, a).tolist(), rng.integers(3, size=b).tolist()) for a, b in sizes]
    seen = sum(lead(*task) for task in tasks)
    every = np.sum(list(itertools.product(*(deals(*task) for task in tasks))), axis=1)

    test = rank_test(*zip(*tasks, strict=True))

    assert test.p == pytest.approx(np.mean(np.abs(every) >= abs(seen) - 1e-9))
    assert np.sign(test.lead) == np.sign(round(seen, 9))


def test_many_seeds_lose_little_to_their_strata():
    a, b = np.random.default_rng(0).normal([[0.3], [0]], 1, (2, 300)).tolist()

    assert math.log(rank_test([a], [b]).p / stats.mannwhitneyu(a, b).pvalue) == pytest.approx(
        0, abs=1
    )


def test_a_few_lucky_seeds_among_ties_prove_nothing():
    assert rank_test([[1] * 4 + [0] * 96], [[0] * 100]).p == pytest.approx(1 / 8)


@pytest.mark.slow
@pytest.mark.parametrize("draw", [*DRAWS, solved_or_not])
def test_ties_seldom_get_a_winner_across_tasks(draw):
    assert false_winner_rate(draw, 3, 5, 500, tasks=5, judge=overall_wins) <= 0.065


def test_a_small_gap_on_many_tasks_is_found_with_five_seeds():
    assert power([1, 0], 5, 200, tasks=10, judge=overall_wins) > 0.95


def test_a_profile_is_the_share_of_runs_above_each_normalised_score():
    table = np.array([[[0, 5, 10], [10, 10, 20]], [[1, 1, 1], [0, 3, 4]]])

    report = reported(from_table(table), references={"0": (0, 10), "1": (0, 4)})

    ours, theirs = (dict(zip(p.thresholds, p.fractions, strict=True)) for p in report.profiles)
    assert [ours[0], ours[0.5], ours[1]] == pytest.approx([5 / 6, 1 / 6, 0])
    assert [theirs[0], theirs[0.5], theirs[1], theirs[2]] == pytest.approx([5 / 6, 5 / 6, 1 / 6, 0])
