"""What a run's report says of its metric files."""

from cloudrl.core.metrics.points import Counted, Point
from cloudrl.core.pruning import Pruning
from cloudrl.core.records import AttemptReport
from cloudrl.runner.monitor.last_values import LastValues
from cloudrl.runner.monitor.stop import Pruner


def test_a_log_that_cannot_be_read_says_why_in_the_runs_warnings(study):
    study.script("""
        Path("progress.csv").write_text("1.5,100\\n")
        log(reward=[1, 2])
    """)

    (run,) = study.json("submit")["runs"]

    assert "progress.csv, line 1: skipped rows that have no header" in str(run["warnings"])
    assert "metrics.jsonl: it holds no metric" in str(run["warnings"])


def test_only_row_numbers_are_stepless_and_a_retry_remembers_them():
    last = LastValues(AttemptReport("failed", metrics={"old": 1, "a": 1}, stepless=["old", "a"]))

    last.see("metrics.jsonl", [Point("a", 1, 0, 0), Counted("b", 1, 0, 0)])
    last.see("monitor.csv", [Counted("c", 200, 0, 0)])

    assert last.stepless == ["old", "b"]


def test_a_retry_is_not_pruned_by_steps_that_it_counted_itself():
    for is_retry, kind, is_pruned in [(0, Counted, True), (1, Point, True), (1, Counted, False)]:
        pruner = Pruner(Pruning("r", True, [[2, 10]], 1))
        pruner.is_retry = is_retry

        pruner.see("metrics.jsonl", [kind("r", step, 0, 0) for step in (1, 2)])

        assert bool(pruner.reason) == is_pruned
