import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.calibration import coverage, gaussian, two_peaked, winner_rate
from cloudrl.results import student
from cloudrl.results.across_tasks import SEEDS_FOR_COVERAGE, improvement, iqm_with_interval
from cloudrl.results.statistics import compare, iqm, mean_interval

LIMIT = 0.05 + 2 * math.sqrt(0.05 * 0.95 / 1000)  # with the sampling error of 1,000 reports


@settings(derandomize=True, deadline=None)
@given(st.floats(0.001, 50), st.floats(1, 20_000))
def test_the_t_distribution_is_scipys(t, freedom):
    assert student.two_sided_p(t, freedom) == pytest.approx(2 * stats.t.sf(t, freedom), rel=1e-6)
    assert student.critical(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-8)


@pytest.mark.parametrize("sizes", [(2, 2), (5, 5), (3, 11), (40, 7)])
def test_the_figures_are_scipys(sizes):
    rng = np.random.default_rng(1)
    a, b = rng.normal(100, 30, sizes[0]).tolist(), rng.normal(80, 5, sizes[1]).tolist()
    welch = stats.ttest_ind(a, b, equal_var=False)

    (ours,) = compare([a, b], [(0, 1)])

    assert [ours.p, *ours.ci] == pytest.approx([welch.pvalue, *welch.confidence_interval()])
    assert mean_interval(a) == pytest.approx(tuple(stats.ttest_1samp(a, 0).confidence_interval()))
    assert iqm(a) == pytest.approx(stats.trim_mean(a, 0.25))
    chance, _ = improvement([np.round(a, -1)], [np.round(b, -1)])
    wins = stats.mannwhitneyu(np.round(a, -1), np.round(b, -1)).statistic
    assert chance == pytest.approx(wins / math.prod(sizes))


def test_the_bootstrap_is_scipys_stratified_one():
    tasks = list(np.random.default_rng(2).normal([[0], [1], [5]], 1, (3, 20)))
    theirs = stats.bootstrap(
        tasks, lambda *each: iqm(np.concatenate(each)), method="percentile", rng=0
    )

    assert iqm_with_interval(tasks)[1] == pytest.approx(theirs.confidence_interval, abs=0.06)


def test_holm_steps_down_and_stops():
    base = np.array([-2.0, -1, 0, 1, 2])
    groups = [(base + shift).tolist() for shift in (0, 2.5, 5)]

    near, far, other = compare(groups, [(0, 1), (0, 2), (1, 2)])

    assert near.p < 0.05 < near.p_holm == other.p_holm == pytest.approx(2 * near.p)
    assert (far.p_holm, far.winner, near.winner) == (pytest.approx(3 * far.p), 2, None)


@pytest.mark.parametrize(
    ("a", "b", "winner"),
    [([500] * 5, [9] * 5, 0), ([0.1] * 5, [0.1] * 7, None), ([500] * 4, [9] * 9, None)],
)
def test_constant_scores(a, b, winner):
    assert compare([a, b], [(0, 1)])[0].winner == winner


def test_the_seeds_said_to_be_needed_find_the_gap_four_times_in_five():
    spread = (np.arange(5) - 2) / np.std(np.arange(5), ddof=1)
    (open_,) = compare([(spread + 1).tolist(), spread.tolist()], [(0, 1)])

    assert 0.76 < winner_rate(gaussian, 2, open_.seeds_needed, 1000, gap=1) < 0.86


@pytest.mark.slow
@pytest.mark.parametrize("draw", [gaussian, two_peaked])
def test_ties_seldom_get_a_winner(draw):
    for count, seeds in itertools.product((2, 6), (3, 5, 10)):
        assert winner_rate(draw, count, seeds, 1000) <= LIMIT


def test_unequal_counts_do_not_make_more_winners():
    assert winner_rate(two_peaked, 2, 20, 1000, fewer=5) <= LIMIT


def test_a_gap_of_three_deviations_is_found():
    assert winner_rate(gaussian, 2, 5, 1000, gap=3) >= 0.9


@pytest.mark.slow
def test_coverage_is_poor_where_the_report_warns_and_fair_elsewhere():
    assert max(coverage(gaussian, 3, 3, 300)) < 0.9
    assert min(coverage(gaussian, 3, SEEDS_FOR_COVERAGE, 300)) > 0.88
