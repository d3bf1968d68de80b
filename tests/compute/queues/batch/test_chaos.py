"""Everything fails at once. `python -m benchmarks.chaos` does this with other seeds and sizes."""

import pytest

from tests.testbed.batch_chaos import KINDS, BatchChaos


@pytest.mark.timeout(900)
@pytest.mark.usefixtures("worker_image")
@pytest.mark.long
def test_every_run_succeeds_once_with_all_its_points_and_its_best(study, aws, stack):
    outcome = BatchChaos(study, aws, stack, seed=1, runs=40).run()

    assert not outcome.problems, "\n".join(outcome.problems)
    assert outcome.succeeded == 40
    assert outcome.resumed >= 8
    assert [kind for kind in KINDS if not outcome.injected[kind]] == []
