import itertools

import pytest

from cloudrl.core.metrics.points import Point
from cloudrl.runner.monitor.stop import StopChecker
from cloudrl.spec.parsing import stop_rule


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


RULE = ("--stop", "score > 1", "--stop-window", "1")


@pytest.mark.slow
def test_a_rule_met_just_before_a_timeout_is_met(study):
    study.script("""
        Path("metrics.jsonl").write_text('{"step": 1, "score": 5}')  # read only at the end
        time.sleep(600)
    """)

    (run,) = study.json("submit", *RULE, "--timeout", "0.4")["runs"]

    assert (run["state"], run["reason"]) == ("succeeded", "reached score > 1")


@pytest.mark.slow
def test_a_crash_after_a_rule_is_a_failure_but_an_answer_to_being_stopped_is_not(study):
    study.script("""
        import atexit
        end = sys.argv[2]
        if end == "answers":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
            log(step=1, score=5)
            time.sleep(600)
        if end == "lingers" and attempt == 1:  # it is still on its way out when the rule is seen
            atexit.register(lambda: (log(step=1, score=5), time.sleep(1)))
        else:
            atexit.register(log, step=1, score=5)
        if end == "raises" or attempt == 1:
            raise RuntimeError("could not save")
    """)
    flags = ("--set", "end=answers,raises,lingers", "--retries", "1")

    runs = study.json("submit", *RULE, *flags, code=1)["runs"]

    assert [(run["state"], run["attempts"]) for run in runs] == [
        ("succeeded", 1),
        ("failed", 2),
        ("succeeded", 2),
    ]
    assert "could not save" in runs[1]["last_lines"][-1]
