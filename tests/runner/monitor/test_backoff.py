"""A quiet command is looked at rarely, and one that wakes is seen at once."""

import contextlib
import subprocess
import sys

import pytest

from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.monitor.activity import Activity
from cloudrl.runner.monitor.schedule import Backoff
from tests.testbed.waiting import wait_until


def turns(every, rest, wakes=(), answers=()):
    """Returns the seconds, of the first 600, at which a task runs."""
    now, found, answers = 0, [], list(answers)

    def task():
        found.append(now)
        answer = answers.pop(0) if answers else None
        if isinstance(answer, OSError):
            raise answer
        return answer

    backoff = Backoff(lambda: now)
    turn = backoff.throttled(task, lambda: rest)
    for now in range(1, 601):
        if now in wakes:
            backoff.wake()
        if now % every == 0:
            with contextlib.suppress(OSError):
                turn()
    return found


def test_a_task_rests_from_half_a_minute_of_quiet_until_a_sign_of_life():
    assert turns(1, 200, wakes=[300]) == [*range(1, 30), 229, *range(300, 330), 529]


def test_a_rare_task_gets_a_turn_well_after_the_last_sign_of_life():
    assert turns(60, 10_000, wakes=[119, 400]) == [60, 120, 180, 420]


def test_a_task_that_fails_or_has_more_to_do_does_not_rest():
    assert turns(60, 10_000, answers=[OSError(), True]) == [60, 120, 180]


def test_each_metric_file_is_looked_at_in_turn(tmp_path):
    names = ["metrics.jsonl", "scores.jsonl"]
    for name in names:
        (tmp_path / name).write_text('{"a": 1}\n')
    reader = MetricReader(str(tmp_path), pytest.fail)
    list(reader.read(names))

    (tmp_path / names[0]).write_text('{"a": 1}\n{"a": 2}\n')

    assert sorted(reader.next_has_changed() for _ in names) == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_a_silent_write_is_activity_and_a_wait_is_not(tmp_path):
    script = "while read line; do (echo > file); done"
    with (
        subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, cwd=tmp_path) as shell,
        contextlib.closing(Activity()) as activity,
    ):
        activity.follow([shell.pid])
        wait_until(lambda: not any([activity.look() for _ in range(3)]))  # noqa: C419

        shell.stdin.write(b"\n")
        shell.stdin.flush()

        wait_until(activity.look)
        assert (tmp_path / "file").exists()
        wait_until(lambda: not activity.look())
