from dataclasses import replace

import pytest

from cloudrl.analysis.grouping import Grouping
from cloudrl.core.errors import Refused
from cloudrl.spec.report_settings import ReportSettings
from tests.analysis.made_up import STEPS, group, reported, run, winners

RUNS = [
    r for env in "AB" for lr in (1, 2, 3) for r in group(STEPS, 100 * lr + ord(env), env=env, lr=lr)
]


def test_a_baseline_is_in_every_comparison():
    report = reported(RUNS, baseline="lr=2")

    assert [report.groups[c.b].label for c in report.comparisons] == ["lr=2"] * 4
    assert winners(report) == ["lr=2", "lr=3"] * 2
    assert [(o.a, o.b, o.winner) for o in report.overall] == [
        ("lr=1", "lr=2", "lr=2"),
        ("lr=3", "lr=2", "lr=3"),
    ]


@pytest.mark.parametrize(
    ("where", "count"),
    [(["lr=1.0"], 10), (["lr=1,3", "env=A"], 10), (["lr=1", "lr=2"], 20), ({"seed": [0, 1]}, 12)],
)
def test_where_picks_runs(where, count):
    assert sum(Grouping(ReportSettings(where=where)).takes(RUNS)) == count


def test_ignoring_a_key_merges_groups_but_counts_no_seed_twice():
    halves = [run(seed, STEPS, seed, host=seed % 2) for seed in range(6)]

    assert [g.n for g in reported(halves, ignore="host").groups] == [6]
    runs = [r for lr in (1, 2) for host in (1, 2) for r in group(STEPS, lr, lr=lr, host=host)]
    assert "twice" in reported(runs, ignore="host").comparisons[0].withheld


def test_labels_and_order_reach_the_verdicts():
    names = ["lr=1=Slow, lr=1", "lr=3=Fast", "B=Second"]

    report = reported(RUNS, {"A": (0, 1), "B": (0, 2)}, label=names, order="Fast,Slow, lr=1,Second")

    assert (report.labels, report.tasks) == (["Fast", "Slow, lr=1", "lr=2"], ["Second", "A"])
    assert report.overall[0].winner == "Fast"
    assert report.references == {"Second": (0, 2), "A": (0, 1)}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"baseline": "lr=4"}, "--baseline: these runs have no configuration 'lr=4'"),
        ({"ignore": "l"}, "Did you mean 'lr'"),
        ({"label": "x=y"}, "--label: these runs have no configuration or task 'x'"),
        ({"label": ["lr=1=A1", "lr=2=A1"]}, "--ignore merges groups"),
        ({"order": "C"}, "--order"),
    ],
)
def test_a_name_that_fits_nothing_is_refused(settings, words):
    with pytest.raises(Refused, match=words):
        reported(RUNS, **settings)


def test_the_files_own_names_are_only_noted_where_they_fit_nothing():
    settings = ReportSettings(where="env=C")
    grouping = Grouping(settings, from_file=["where"])

    assert all(grouping.takes(RUNS))
    assert "no env 'C'" in grouping.notes[0]
    with pytest.raises(Refused, match="There are: A; B"):
        Grouping(settings).takes(RUNS)


def variants(*names):
    return [
        replace(r, status=replace(r.status, variant=name), traits=r.traits | {"variant": name})
        for level, name in enumerate(names)
        for r in group(STEPS, level)
    ]


@pytest.mark.parametrize("ablation", ["PPO, no clipping", "PPO,small"])
@pytest.mark.parametrize("settings", [{"baseline": "PPO"}, {"label": "PPO=Ours"}, {"order": "PPO"}])
def test_a_variant_is_not_taken_for_one_whose_name_starts_alike(ablation, settings):
    with pytest.raises(Refused, match="no configuration"):
        reported(variants(ablation, "DQN"), **settings)


def test_baseline_and_order_take_the_name_from_before_a_label_too():
    settings = {"label": {"PPO": "Ours"}, "baseline": "PPO", "order": "DQN,PPO"}

    report = reported(variants("PPO, no clipping", "PPO", "DQN"), **settings)

    assert (report.baseline, report.labels) == ("Ours", ["DQN", "Ours", "PPO, no clipping"])
    assert reported(RUNS, label="B=Second", order="B").tasks == ["Second", "A"]


def test_a_name_may_be_a_part_that_only_one_label_has():
    runs = [r for lr, a in ((1, "x"), (2, "y")) for r in group(STEPS, lr, lr=lr, a=a)]

    report = reported(runs, label="lr=1=Slow", baseline="a=x", order="a=y")

    assert (report.baseline, report.labels) == ("Slow", ["lr=2,a=y", "Slow"])


def test_where_lists_names_that_hold_commas():
    grouping = Grouping(ReportSettings(where="variant=PPO, no clipping,DQN"))

    assert grouping.takes(variants("PPO", "PPO, no clipping", "DQN"))[::5] == [False, True, True]


def test_a_number_that_was_typed_otherwise_is_suggested():
    runs = [run(1, [1], 0, v=text) for text in ("0.90", 0.99)]

    with pytest.raises(Refused, match=r"Did you mean '0\.90'"):
        Grouping(ReportSettings(where="v=0.9")).takes(runs)
