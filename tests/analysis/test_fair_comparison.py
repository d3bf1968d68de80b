"""Unequal axes, gaps, looks and unfinished runs make no winner, on curves that are made up."""

from dataclasses import replace

import numpy as np
import pytest

from cloudrl.analysis import objections
from cloudrl.analysis import verdict_text as verdicts
from cloudrl.analysis.gaps import is_reading
from cloudrl.analysis.scoring import IMPORTED
from cloudrl.analysis.series import Series
from tests.analysis.made_up import STEPS, from_table, group, reported, run, winners

SCORES = [{}, {"last": 20}, {"score": "auc"}, {"score": "best"}, {"score": "steps-to:80"}]


def imported(runs):
    return [replace(each, queue=IMPORTED) for each in runs]


def cut(runs, count, length):
    return [
        replace(r, points=Series(r.points.columns(0, length))) if n < count else r
        for n, r in enumerate(runs)
    ]


def in_state(runs, state):
    status = {"state": state, "held": state == "running"}
    unscored = {"points": None, "left_out": state, "failed": state == "failed"}
    return [replace(each, status=replace(each.status, **status), **unscored) for each in runs]


@pytest.mark.parametrize("settings", SCORES)
@pytest.mark.parametrize(("count", "length"), [(5, 10), (7, 10), (10, 10), (5, 93), (10, 93)])
def test_logs_that_were_cut_short_lose_nothing(settings, count, length):
    whole, short = (group(STEPS, STEPS / 1000, seeds=10, algo=algo) for algo in "ab")

    assert winners(reported(imported(whole + cut(short, count, length)), **settings)) == []


@pytest.mark.parametrize("settings", SCORES)
def test_a_real_lead_survives_a_few_short_logs(settings):
    better = group(STEPS, STEPS / 1000 + 30, seeds=10, algo="a")
    worse = cut(group(STEPS, STEPS / 1000, seeds=10, algo="b"), 2, 10)

    assert winners(reported(imported(better + worse), **settings)) == ["algo=a"]


@pytest.mark.parametrize("settings", [{}, {"score": "auc"}])
def test_a_quick_start_wins_nothing_by_the_others_short_logs(settings):
    quick = group(STEPS, 40, seeds=10, algo="quick")
    steady = cut(group(STEPS, STEPS / 1000, seeds=10, algo="steady"), 7, 10)

    assert winners(reported(imported(quick + steady), **settings)) == []


def test_early_stopping_is_scored_by_each_runs_own_best():
    def stopped(peak, at, **params):
        epochs = np.arange(1, at + 4)
        return group(epochs * 500, np.where(epochs > at, peak - 2, peak * epochs / at), **params)

    report = reported(stopped(90, 40, lr="slow") + stopped(70, 8, lr="fast"), score="best")

    assert [g.scores[0] for g in report.groups] == [90, 70]
    assert winners(report) == ["lr=slow"]


@pytest.mark.parametrize("settings", [{}, {"score": "auc"}, {"score": "best"}])
def test_more_steps_in_an_epoch_win_and_lose_nothing(settings):
    epochs = np.arange(1, 41)
    runs = [r for size in (16, 512) for r in group(epochs * 25600 // size, epochs, batch=size)]

    assert winners(reported(runs, **settings)) == []


@pytest.mark.parametrize("score", ["auc", "at:30k", "steps-to:50"])
def test_a_lead_must_hold_wherever_a_retry_went_on_from(score):
    def retried(ahead):
        runs = group(STEPS, STEPS / 1000 + ahead, algo="retried")
        return [
            replace(
                r, placements=(Series(r.points.columns() - [[0], [ahead]] + [[0], [ahead - 10]]),)
            )
            for r in runs
        ]

    plain = group(STEPS, STEPS / 1000, algo="plain")

    assert reported(plain + retried(10), score=score).comparisons[0].withheld == (
        objections.UNCERTAIN_STEPS.cause
    )
    assert winners(reported(plain + retried(20), score=score)) == ["algo=retried"]


@pytest.mark.parametrize("score", ["best", "steps-to:80"])
@pytest.mark.parametrize("lacking", ["gap", "head"])
def test_steps_at_which_one_side_has_no_values_win_the_other_nothing(score, lacking):
    def other(values):
        if lacking == "head":
            return group(STEPS[45:], values[45:], algo="b")
        return group(STEPS, np.where((STEPS > 5000) & (STEPS <= 45000), np.nan, values), algo="b")

    peaked = 100 - np.abs(STEPS / 1000 - 30)
    whole = group(STEPS, peaked, algo="a")

    assert winners(reported(whole + other(peaked), score=score)) == []
    assert winners(reported(whole + other(peaked - 30), score=score)) == ["algo=a"]


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ("-1-1-1-1", "1111"),
        ("--1--1--1--1--", "1111"),
        ("-1-1-1-1----", "1111----"),
        ("111---111", "111---111"),
        ("11111-", "11111-"),
    ],
)
def test_nan_that_stands_for_not_measured_is_no_reading(values, kept):
    points = np.array([range(len(values)), [1 if each == "1" else np.nan for each in values]])

    assert "".join(np.array(list(values))[is_reading(points)]) == kept


def test_a_stretch_of_nan_is_left_out_of_every_area():
    line = STEPS / 1000
    holed = np.where((line > 20) & (line < 60), np.nan, line)

    report = reported(group(STEPS, line, a=1) + group(STEPS, holed, a=2), score="auc")

    expected = (19 * 10.5 + 40 * 80) / 59
    assert [g.scores[0] for g in report.groups] == pytest.approx([expected] * 2)
    assert "NaN: 20,000 to 60,000" in " ".join(report.warnings)
    assert winners(report) == []


def test_nan_gives_no_value_at_a_step_and_no_area_if_it_is_most_of_a_run():
    holed = [run(1, STEPS, np.where((STEPS > 5000) & (STEPS <= 90_000), np.nan, 1))]
    late = [run(1, STEPS, np.where(STEPS < 11_000, np.nan, STEPS / 1000))]
    every_other = [run(1, np.arange(101), np.resize([1, np.nan], 101))]

    assert [len(reported(holed, score=each).left_out) for each in ("auc", "at:50k")] == [1, 1]
    assert reported(late, score="auc").groups[0].mean == pytest.approx(55.5)
    assert reported(every_other, score="auc").groups[0].mean == 1


def added(looks, gap):
    """Twenty seeds a side, which were submitted up to each of these sizes in turn."""
    spread = np.resize([-1, 1], 20) + np.arange(20) / 1000
    return [
        replace(run(seed, [1], score + lead, lead=lead), asked=np.searchsorted(looks, seed + 1))
        for lead in (0, gap)
        for seed, score in enumerate(spread)
    ]


def test_seeds_that_were_added_after_a_look_are_judged_more_strictly():
    once, peeked = reported(added([20], 0.8)), reported(added([5, 10, 20], 0.8))

    assert (winners(once), once.looks) == (["lead=0.8"], [])
    assert (winners(peeked), peeked.looks) == ([], [5, 10, 20])
    assert winners(reported(added([5, 10, 20], 2))) == ["lead=2"]
    assert reported(added([1, 3, 20], 0.8)).comparisons == once.comparisons


@pytest.mark.parametrize(("state", "advice"), [("running", "wait e`"), ("cancelled", "resume e`")])
def test_unfinished_runs_bar_their_own_pairs_only(state, advice):
    a, b, c = (group(STEPS, level, seeds=8, level=level) for level in (0, 10, 20))

    report = reported(a + b + c[:7] + in_state(c[7:], state))

    assert [each.winner for each in report.comparisons] == [1, None, None]
    assert advice in report.comparisons[1].remedy
    assert report.comparisons[0].p_corrected > reported(a + b).comparisons[0].p_corrected


def test_a_task_that_has_not_finished_bars_the_verdict_across_tasks():
    runs = from_table(np.random.default_rng(0).normal([[0], [9]], 1, (3, 2, 5)))

    assert reported(runs[:20]).overall[0].winner == "algo=1"
    assert (
        "not finished" in reported(runs[:20] + in_state(runs[20:], "running")).overall[0].withheld
    )


def advice(report):
    return " ".join([*verdicts.verdicts(report, None), *report.warnings])


def test_advice_asks_for_no_seeds_that_were_submitted():
    good, bad = group(STEPS, 9, a=1), group(STEPS, 0, a=2)

    told = advice(reported(good + bad[:3] + in_state(bad[3:], "failed")))

    assert "only 3 of 5 runs" in told
    assert "`cloudrl resume e`" in told
    assert "--seeds 5" not in told
    assert "about 5 seeds" not in told
    assert "Import the logs" in advice(reported(imported(good[:3] + bad[:3])))


@pytest.mark.parametrize("stepless", [True, False])
def test_advice_asks_for_a_step_only_if_none_is_logged(stepless):
    runs = [r for n in (50, 100) for r in group(np.arange(1, n + 1), np.arange(n), rows=n)]

    told = advice(reported([replace(each, stepless=stepless) for each in runs]))

    assert ("`step`" in told, "--score at:50 " in told) == (stepless, not stepless)


def test_a_dataset_is_a_task():
    runs = [r for name in ("medium", "expert") for r in group(STEPS, len(name), dataset=name)]

    assert (reported(runs).tasks, reported(runs).comparisons) == (["medium", "expert"], [])
