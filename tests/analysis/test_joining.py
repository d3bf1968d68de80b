"""Joining a curve to its parent's."""

from dataclasses import replace

import numpy as np
import pytest

from cloudrl.analysis.joining import has_same_script, joined
from cloudrl.core.records import Settings
from tests.analysis.made_up import STEPS, run

PARENT = run(1, STEPS, 0)


def test_the_parent_is_cut_at_the_checkpoint():
    whole = joined(run(1, STEPS + 60_000, 1), PARENT, 60_000)

    assert whole.points.columns()[0].tolist() == list(range(1000, 160_001, 1000))
    assert whole.points.columns()[1].tolist() == [0] * 60 + [1] * 100


@pytest.mark.parametrize(
    "steps",
    [
        np.arange(10),  # episodes
        np.full(10, 100_000),  # at the checkpoint's step
        100_000 + np.arange(10) * 200,  # on the environment's counter
        [200_000],
        STEPS * 2,  # a longer training that counts from 0
        STEPS + 500_000,
    ],
)
def test_without_evidence_nothing_is_joined(steps):
    assert not joined(run(1, steps, 1), PARENT, None).is_joined


def test_a_child_that_counts_from_zero_is_shifted_past_a_shifted_parent():
    child = replace(run(1, STEPS, 1), settings=Settings(continues=True))

    whole = joined(child, joined(child, PARENT, None), 50_000)

    assert whole.points.columns()[0].tolist() == list(range(1000, 250_001, 1000))


def test_a_script_is_the_same_whatever_its_arguments():
    assert has_same_script(run(1, 1, 1, "python t.py -n 5 --load x"), PARENT)
    assert not has_same_script(run(1, 1, 1, "python eval.py"), PARENT)
