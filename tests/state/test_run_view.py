"""The state machine: what the store and a queue say of a run, and the state that follows."""

import itertools
from typing import get_args

import pytest

from cloudrl.core.records import END_MARKS, FINISHED, JobState, Plan, Run, Settings, State
from cloudrl.state.run_view import RunView

PLAN = Plan("p", 0, {"kind": "local", "name": "local"}, "host", None, Settings(), [], [])


def view(attempts=0, mark=None, job=None, ended=False, cancel=False, after=0, generation=0):
    run = Run("r", 1, {}, [], generation, after)
    return RunView(run, PLAN, attempts, mark, job and JobState(job), ended, cancel)


@pytest.mark.parametrize(
    ("facts", "state", "held"),
    [
        # Before any attempt
        ({}, "pending", True),
        ({"job": "pending"}, "pending", True),
        ({"job": "running"}, "pending", True),
        ({"ended": True}, "pending", False),
        ({"job": "failed"}, "failed", False),
        ({"cancel": True}, "cancelled", False),
        # In an attempt
        ({"attempts": 1, "mark": "running"}, "running", True),
        ({"attempts": 1, "mark": "running", "cancel": True}, "running", True),
        ({"attempts": 1, "mark": "running", "job": "pending"}, "pending", True),
        ({"attempts": 1, "mark": "running", "ended": True}, "interrupted", False),
        ({"attempts": 1, "mark": "running", "ended": True, "cancel": True}, "cancelled", False),
        ({"attempts": 1, "mark": "running", "job": "timed_out"}, "timed_out", False),
        # Between attempts
        ({"attempts": 1, "mark": "retrying"}, "pending", True),
        ({"attempts": 1, "mark": "retrying", "ended": True}, "failed", False),
        ({"attempts": 1, "mark": "interrupted", "job": "pending"}, "pending", True),
        ({"attempts": 1, "mark": "interrupted", "job": "failed"}, "interrupted", False),
        # The runner's last word stands, whatever the job does.
        ({"attempts": 1, "mark": "failed", "job": "running"}, "failed", False),
        ({"attempts": 1, "mark": "timed_out", "cancel": True}, "timed_out", False),
        # An earlier plan's failure says nothing of this one.
        ({"attempts": 1, "mark": "failed", "after": 1}, "pending", True),
        ({"attempts": 1, "mark": "running", "after": 1}, "pending", True),
        ({"attempts": 1, "mark": "failed", "after": 1, "ended": True}, "pending", False),
    ],
)
def test_each_case(facts, state, held):
    assert (view(**facts).state, view(**facts).held) == (state, held)


def test_what_holds_in_every_case():
    attempts = [(0, None), *itertools.product((1, 2), ("running", *END_MARKS))]
    jobs, either = (None, *get_args(State)), (False, True)
    for (count, mark), job, ended, cancel, after in itertools.product(
        attempts, jobs, either, either, (0, 1)
    ):
        if job in FINISHED or after > count:  # no queue and no plan says so
            continue
        each = view(count, mark, job, ended, cancel, after)
        assert (each.state == "succeeded") == (mark == "succeeded"), each
        assert each.can_start == (not each.held and mark not in FINISHED), each
        assert each.job_alive or not each.held, each
        assert not (cancel and each.abandoned), each
        assert each.continued(each.run).after == count


def test_the_last_plan_to_ask_speaks_for_a_run_and_of_two_at_once_the_one_alive():
    ranked = [view(ended=True), view(), view(1, "failed", after=1), view(generation=1, ended=True)]

    assert all(low.precedence < high.precedence for low, high in itertools.pairwise(ranked))
