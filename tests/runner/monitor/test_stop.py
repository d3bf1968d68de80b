import itertools

import pytest

from cloudrl.experiment.parsing import stop_rule
from cloudrl.model.points import Point
from cloudrl.runner.monitor.stop import StopChecker


@pytest.mark.parametrize(
    ("rule", "values", "met"),
    [
        ("score >= 10", [100] * 9, False),
        ("score >= 10", [0] * 9 + [99], False),
        ("score >= 10", [0] * 9 + [100], True),
        ("score >= 10", [10] * 10 + [0] * 50, True),
        ("score > 10", [10] * 10, False),
        ("score < -1", [-2] * 10, True),
        ("score >= 10", [float("nan")] + [10] * 9, False),
        ("step >= 200", [0] * 3, True),
        ("global_step > 200", [0] * 3, False),
        ("epoch >= 2", [0] * 30, False),
    ],
)
def test_rules(rule, values, met):
    watch = StopChecker([stop_rule(rule)])
    for index, value in enumerate(values):
        watch.see("metrics.jsonl", [Point("score", index * 100, value, 0)])

    assert (watch.met is not None) == met


def test_any_one_rule_is_enough():
    watch = StopChecker([stop_rule("score > 1"), stop_rule("time >= 2m")])

    watch.see_time(119)
    assert watch.met is None
    watch.see_time(120)
    assert str(watch.met) == "time >= 120"


@pytest.mark.parametrize(
    ("files", "met"),
    [
        ({"PPO_1": [0] * 20 + [10] * 4, "PPO_2": [10] * 3, "PPO_10": [10] * 3 + [0] * 20}, True),
        ({"PPO_1": [0] * 20 + [10] * 4, "PPO_2": [10] * 3, "PPO_10": [10] * 2 + [0] * 20}, False),
        ({"train": [10] * 5, "eval": [10] * 5}, False),
    ],
)
def test_a_window_spans_the_files_that_continue_each_other_in_any_order(files, met):
    steps = itertools.count()
    batches = [
        (f"{folder}/metrics.jsonl", [Point("score", next(steps), value, 0) for value in values])
        for folder, values in files.items()
    ]

    for order in itertools.permutations(batches):
        watch = StopChecker([stop_rule("score >= 10")])
        for writer, points in order:
            watch.see(writer, points)
        watch.check_across_files()
        assert (watch.met is not None) == met


@pytest.mark.parametrize("end", ["sys.exit(1)", "time.sleep(600)"])
@pytest.mark.slow
def test_a_rule_met_just_before_a_crash_or_a_timeout_is_met(study, end):
    study.script(f"""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        Path("metrics.jsonl").write_text('{{"step": 1, "score": 5}}')  # read only at the end
        {end}
    """)
    rule = ("--stop", "score > 1", "--stop-window", "1")

    (run,) = study.json("submit", *rule, "--timeout", "0.4", "--grace", "1")["runs"]

    assert (run["state"], run["reason"]) == ("succeeded", "reached score > 1")
