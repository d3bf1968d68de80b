"""Everything fails at once. `python -m benchmarks.chaos` does this with other seeds and sizes."""

import pytest

from tests.testbed.chaos import KINDS, Chaos


@pytest.mark.timeout(900)
@pytest.mark.usefixtures("worker_image")
def test_every_run_succeeds_once_with_the_undisturbed_result(study, aws, stack):
    outcome = Chaos(study, aws, stack, seed=1, runs=40).run()

    assert not outcome.problems, "\n".join(outcome.problems)
    assert outcome.succeeded == 40
    assert outcome.resumed >= 8
    assert [kind for kind in KINDS if not outcome.injected[kind]] == []
