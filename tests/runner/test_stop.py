import pytest

from cloudrl.experiment.parsing import stop_rule
from cloudrl.runner.metrics import Point
from cloudrl.runner.stop import StopWatch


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
    watch = StopWatch([stop_rule(rule)])
    for index, value in enumerate(values):
        watch.see(Point("score", index * 100, value, 0))

    assert (watch.met is not None) == met


def test_any_one_rule_is_enough():
    watch = StopWatch([stop_rule("score > 1"), stop_rule("time >= 2m")])

    watch.see_time(119)
    assert watch.met is None
    watch.see_time(120)
    assert str(watch.met) == "time >= 120"
