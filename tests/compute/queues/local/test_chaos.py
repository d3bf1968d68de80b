"""Runners die at any moment. `python -m benchmarks.chaos` does this for longer."""

import sys

import pytest

from tests.testbed.local_chaos import KINDS, LocalChaos

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a script outlives its runner"),
]


@pytest.mark.parametrize(
    "in_bucket", [False, pytest.param(True, marks=pytest.mark.long)], ids=["folder", "bucket"]
)
def test_every_run_succeeds_once_with_all_its_points_and_its_best(study, request, in_bucket):
    store = f"s3://{request.getfixturevalue('stack').bucket}" if in_bucket else ".cloudrl"

    outcome = LocalChaos(study, store, seed=1, faults=20).run()

    assert not outcome.problems, "\n".join(outcome.problems)
    assert outcome.attempts > outcome.succeeded
    assert [kind for kind in KINDS if not outcome.injected[kind]] == []
