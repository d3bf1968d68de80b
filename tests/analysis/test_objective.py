"""Which metric is scored, and which way it is better."""

import json

import pytest

import cloudrl
from cloudrl.core.metrics.objective import Objective


@pytest.mark.parametrize(
    ("flags", "stated", "expected"),
    [
        (("val_loss", None), (None, None), ("val_loss", "min")),
        (("val_loss", "max"), ("val_loss", "min"), ("val_loss", "max")),
        (("episodic_return", None), ("val_loss", "min"), ("episodic_return", "max")),
        (("val_loss", None), ("accuracy", "max"), ("val_loss", "min")),
        (("accuracy", None), (None, "min"), ("accuracy", "max")),
        (("eval/return", None), (None, "min"), ("eval/return", "min")),
        (("wobble", None), ("wobble", "min"), ("wobble", "min")),
        ((None, "min"), ("wobble", None), ("wobble", "min")),
    ],
)
def test_a_mode_belongs_to_its_metric(flags, stated, expected):
    objective = Objective(*flags).over([Objective(*stated)])

    assert (objective.metric, objective.direction) == expected


def import_logs(study, rows):
    """Imports five seeds of `a` and of `b`. `rows` gives a step's metrics."""
    for algo in "ab":
        for seed in range(5):
            lines = (
                json.dumps({"step": step} | {k: v + seed / 9 for k, v in rows(algo, step).items()})
                for step in range(1, 21)
            )
            study.write(f"logs/{algo}_{seed}/metrics.jsonl", "\n".join(lines))
    cloudrl.import_runs("old", "logs/{variant}_{seed}")


def verdict(**settings):
    report = cloudrl.report(**settings)
    (each,) = report.comparisons
    return each.withheld or report.groups[each.winner].label


def test_a_loss_is_minimised_and_the_files_mode_stays_with_its_metric(study):
    import_logs(study, lambda algo, _: {"reward": 9 * (algo == "b"), "val_loss": 9 * (algo == "a")})

    assert verdict(metric="val_loss") == "b"
    study.write("cloudrl.yaml", "report: {metric: val_loss, mode: min}")
    assert (verdict(), verdict(metric="reward"), verdict(mode="max")) == ("b", "b", "a")


def test_a_metric_that_falls_and_does_not_say_why_needs_a_mode(study):
    import_logs(
        study,
        lambda algo, step: {"wobble": 9 * (algo == "a") - step, "grip": step + 9 * (algo == "a")},
    )

    assert "which way is better" in verdict(metric="wobble")
    assert (verdict(metric="wobble", mode="min"), verdict(metric="grip")) == ("b", "a")


@pytest.mark.parametrize(("lead", "winner"), [(9, True), (0, False), (-9, False)])
def test_a_winner_must_win_by_every_candidate_for_the_return(study, lead, winner):
    import_logs(
        study,
        lambda algo, _: {"rng0/return": 9 * (algo == "a"), "rng1/return": lead * (algo == "a")},
    )

    assert (verdict() == "a") == winner
    assert winner or "rng0/return, rng1/return" in verdict()
    assert verdict(metric="rng0/return") == "a"


@pytest.mark.parametrize(("name", "is_known"), [("rollout/ep_rew_mean", True), ("reward", False)])
def test_returns_of_different_names_are_compared_only_if_they_are_one_thing(study, name, is_known):
    import_logs(study, lambda algo, _: {"charts/episodic_return": 9} if algo == "a" else {name: 0})

    assert (verdict() == "a") == is_known
    assert verdict(metric=f"charts/episodic_return,{name}") == "a"
