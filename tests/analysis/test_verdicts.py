"""Scores, tasks and verdicts, from curves that are made up here."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.calibration import overall_wins, wins
from cloudrl.analysis import objections
from cloudrl.analysis import verdict_text as verdicts
from cloudrl.analysis.objections import FAILURES
from cloudrl.analysis.scoring import Stretch
from cloudrl.analysis.traits import traits
from cloudrl.core.records import Run, Settings
from cloudrl.ui.static_report import static_report
from tests.analysis.made_up import STEPS, from_table, group, reported, run, winners


def assert_withheld(report, cause):
    (comparison,) = report.to_json()["comparisons"]
    assert comparison["winner"] is None
    assert cause in comparison["withheld"]
    for words in (comparison["withheld"], comparison["remedy"]):
        assert words in " ".join(report.warnings)
        assert words.replace("`", "") in html.unescape(re.sub("<.*?>", "", static_report(report)))


def test_the_last_ten_points_stay_where_they_are_sound():
    report = reported(group(STEPS, STEPS, seeds=1))

    assert (report.groups[0].mean, report.stretches, report.warnings) == (95_500, [], [])


@pytest.mark.parametrize("rates", [(500, 5000), (500, 550), (100, 25_000), (700, 30_000)])
@pytest.mark.parametrize("curve", [lambda steps: steps / 200, np.sqrt])
def test_the_logging_rate_wins_nothing(rates, curve):
    steps = [np.arange(0, 100_001, rate) for rate in rates]
    runs = [r for each in steps for r in group(each, curve(each), every=int(each[1]))]

    assert winners(reported(runs)) == []
    assert winners(reported(runs, last=10)) == [f"every={rates[0]}"]


def test_the_sparser_curve_is_not_read_between_its_points():
    steps = [np.arange(rate, 100_000, rate) for rate in (10_000, 25_001)]
    runs = [r for each in steps for r in group(each, np.sqrt(each), every=int(each[0]))]

    assert reported(runs).groups[1].scores[0] == np.sqrt(75_003)


@pytest.mark.parametrize("counts", [(4, 20), (20, 21), (30, 40), (100, 1000)])
@pytest.mark.parametrize("curve", [np.sqrt, np.negative, lambda share: np.sin(2.6 * share)])
@pytest.mark.parametrize("logs_the_start", [True, False])
@pytest.mark.slow
def test_nor_does_it_where_steps_are_row_numbers(counts, curve, logs_the_start):
    def rows(count, lead=0, **params):
        steps = np.arange(1, count + 1)
        shares = (steps - logs_the_start) / (count - logs_the_start)
        return group(steps, 100 * curve(shares) + lead, count=count, **params)

    few, many = counts
    on_tasks = [r for env in "ABC" for count in counts for r in rows(count, ord(env), env=env)]

    assert winners(reported(rows(few) + rows(many))) == []
    assert reported(on_tasks).overall[0].winner is None
    assert winners(reported(rows(few, lead=200) + rows(many))) == [f"count={few}"]


def test_few_evaluations_are_scored_by_the_last():
    steps = [25, 50, 75, 100]
    runs = group(steps, 300, algo="fast") + group(steps, [np.nan, 50, 100, 310], algo="slow")

    report = reported(runs)

    assert winners(report) == ["algo=slow"]
    assert report.stretches == [Stretch(None, 90, 100)]
    assert "final stretch" in verdicts.heading(report)
    assert "steps 90 to 100" in report.warnings[0]


def test_each_task_has_its_own_stretch_and_a_short_run_cuts_no_other():
    few = np.arange(1, 5)
    runs = [run(1, few * 100, few, env="A"), run(2, [1], 0, env="A"), run(1, few, few, env="B")]

    assert [each.scores for each in reported(runs).groups] == [[4, 0], [4]]


def test_training_for_longer_is_no_win_but_learning_faster_is():
    short = group(STEPS[:50], STEPS[:50], length=50)

    assert_withheld(reported(short + group(STEPS, STEPS, length=100)), "at the same steps")
    assert winners(reported(short + group(STEPS, STEPS * 2, length=100))) == ["length=100"]


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_a_win_must_survive_the_winners_failures(mode, sign):
    noise = np.resize([-3, 3], 100)
    steady = group(STEPS, sign * 100 + noise, seeds=10, algo="steady")
    risky = group(STEPS, sign * 110 + noise, seeds=10, algo="risky")
    diverged = [run(seed, STEPS, [*[1] * 99, np.nan], algo="risky") for seed in range(4)]
    failed = [replace(each, points=None, failed=True, left_out="failed") for each in risky]

    assert_withheld(reported(steady + diverged + risky[4:], mode=mode), FAILURES)
    assert_withheld(reported(steady + failed[:4] + risky[4:], mode=mode), FAILURES)
    assert winners(reported(steady + failed[:1] + risky[1:], mode=mode)) == ["algo=risky"]


def test_a_leader_that_fails_half_the_time_wins_nothing():
    risky = group(STEPS, 110, seeds=10, algo="risky")
    risky[5:] = [replace(each, points=None, failed=True) for each in risky[5:]]

    assert_withheld(reported(risky + group(STEPS, 100, seeds=10)), "half or more")


@pytest.mark.parametrize(
    "copies",
    [
        [run(seed, STEPS, STEPS, lr=1) for seed in range(5)],
        [run(seed, STEPS[seed:], STEPS[: 100 - seed], lr=1) for seed in range(5)],
        [run(seed, STEPS, STEPS + seed // 2, lr=1) for seed in range(6)],
    ],
    ids=["all", "cut at different points", "in twos"],
)
def test_copies_of_one_curve_get_no_verdict(copies):
    assert_withheld(reported(copies + group(STEPS, 0, lr=2)), "one and the same curve")


def test_seeds_that_all_hold_the_top_score_do_win_and_p_is_not_zero():
    runs = [run(seed, STEPS, level, lr=level) for level in (500, 9) for seed in range(30)]

    assert list(verdicts.verdicts(reported(runs), None)) == [
        "lr=500 beats lr=9 by 491, corrected p < 0.0001."
    ]


def test_one_stale_run_bars_even_the_verdicts_of_other_groups():
    runs = group(STEPS, 0, lr=1) + group(STEPS, 9, lr=2) + group(STEPS, 18, lr=3)
    assert len(winners(reported(runs))) == 3

    runs[0] = replace(runs[0], stale=objections.Objection("it has changed", "Redo it."))

    assert {(c.winner, c.withheld) for c in reported(runs).comparisons} == {
        (None, "it has changed")
    }


@pytest.mark.parametrize(
    ("command", "key", "task"),
    [
        ("t.py --env-id ALE/{name}-v5", "name", "ALE/Pong-v5"),
        ("t.py --env-id ALE/{game}-v5", "game", "ALE/Pong-v5"),
        ("t.py --game ALE/{game}-v5", "game", "ALE/Pong-v5"),
        ("t.py --env {name} -n 100", "name", "Pong"),
        ("t.py --env={name} config.yaml", "name", "Pong"),
        ("t.py env.id={name}", "name", "Pong"),
        (["bash", "-c", "python t.py --env '{name}' && echo done"], "name", "Pong"),
        ("t.py --env atari", "game", "Pong"),
        ("t.py --task train", "env_name", "Pong"),
        *(("t.py", key, "Pong") for key in ("env.id", "task", "env.name", "env_args.map_name")),
    ],
)
def test_tasks_are_found(command, key, task):
    runs = [
        run(1, [1], 0, command, algo=algo, **{key: game})
        for game in ("Pong", "Qbert")
        for algo in "ab"
    ]

    report = reported(runs)

    assert report.tasks == [task, task.replace("Pong", "Qbert")]
    assert [each.label for each in report.aggregates] == ["algo=a", "algo=b"]


@pytest.mark.parametrize(
    ("command", "env"),
    [("t.py --env Pong -n 100", "Pong -n 100"), ("t.py --env=Pong a.yaml", "Pong a.yaml")],
)
def test_the_traits_in_an_evaluations_ids_stay_as_released(command, env):
    words = command.split()

    assert traits(Run("", 1, {}, words), Settings(command=words)) == {"command": "t.py", "env": env}


def test_a_task_of_two_keys_or_of_none_and_under_two_names():
    pairs = [("walker", "run"), ("walker", "walk"), ("cheetah", "run")]
    runs = [run(1, [1], 0, domain_name=domain, task_name=task) for domain, task in pairs]

    assert reported(runs).tasks == ["walker run", "walker walk", "cheetah run"]
    assert "--task none" in reported(runs).warnings[0]
    assert len(reported(runs, task="none").comparisons) == 3
    assert reported([run(1, [1], 0, env="A"), run(1, [1], 0, "u.py --game A")]).tasks == ["A"]


@pytest.mark.long
def test_with_few_seeds_and_many_tasks_the_verdict_is_across_them():
    table = np.random.default_rng(0).normal([[0], [1]], 1, (20, 2, 5))

    report = reported(from_table(table))

    assert (winners(report), report.overall[0].winner) == ([], "algo=1")
    assert "algo=1 wins across tasks" in next(verdicts.improvements(report))
    assert reported(from_table(table), mode="min").overall[0].winner == "algo=0"
    assert reported(from_table(table[:, :, :4])).overall[0].withheld
    assert reported(from_table(table[[0] * 20])).overall[0].winner is None
    failed = [replace(r, points=None, failed=True) for r in from_table(table)]
    failed = [r for r in failed if r.traits["algo"] == 1 and r.status.seed < 3]
    assert reported(from_table(table) + failed).overall[0].withheld == FAILURES


@pytest.mark.slow
def test_the_benchmark_measures_the_reports_own_verdicts():
    seen = set()
    for table in np.random.default_rng(0).normal([[0], [1], [2.5]], 1, (10, 2, 3, 6)):
        report = reported(from_table(table))
        decided = [c for c in report.comparisons if c.winner is not None]
        found = {(c.winner % 3, (c.a + c.b - c.winner) % 3) for c in decided}
        assert found == wins(table.tolist())
        across = [(o.winner, o.b if o.winner == o.a else o.a) for o in report.overall if o.winner]
        assert {(int(a[-1]), int(b[-1])) for a, b in across} == overall_wins(table.tolist())
        seen.add(frozenset(found))
    assert len(seen) > 1
