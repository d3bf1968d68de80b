"""What cloudrl makes of Slurm's own words."""

import pytest

from cloudrl.queues.slurm.client import minutes
from cloudrl.queues.slurm.listing import Task
from cloudrl.queues.slurm.states import job_state


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("90", 90),
        ("1:30", 2),
        ("02:00:00", 120),
        ("2-3", 3060),
        ("1-00:30", 1470),
        ("7-00:00:00", 10080),
        ("UNLIMITED", None),
        ("0", None),
    ],
)
def test_time_limits(text, expected):
    assert minutes(text) == expected


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("QOSMaxWallDurationPerJobLimit", "more time than is allowed"),
        ("QOSMaxGRESPerUser", "as much running as the cluster allows"),
        ("AssocGrpCPURunMinutesLimit", "as much running as the cluster allows"),
        ("AssocGrpCPUMinutesLimit", "used up its allocation"),
        ("QOSMaxCpuPerJobLimit", "its size is outside"),
        ("QOSMinGRES", "its size is outside"),
        ("ReqNodeNotAvail, Reserved for maintenance", "next maintenance"),
        ("ReqNodeNotAvail, UnavailableNodes:n[1-2]", "down or reserved"),
        ("launch failed requeued held", "scontrol release"),
        ("SomethingNew", "waiting"),
    ],
)
def test_a_wait_is_explained_and_keeps_slurms_name(reason, words):
    state = job_state(Task("1", "1_0", "PENDING", 0, 0, None, reason), None)
    assert state.alive
    assert words in state.reason
    assert state.reason.endswith(f"({reason})")
