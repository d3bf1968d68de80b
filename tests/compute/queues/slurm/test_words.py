"""What cloudrl makes of Slurm's own words."""

import contextlib
from types import SimpleNamespace

import pytest

from cloudrl.compute.queues.slurm import environment, limits, listing
from cloudrl.compute.queues.slurm.client import minutes
from cloudrl.compute.queues.slurm.listing import Listing, Task
from cloudrl.compute.queues.slurm.states import job_state
from cloudrl.core.errors import Refused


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


@pytest.mark.parametrize(
    ("printed", "code"),
    [("23296", 91), ("9", -9), ("91:0", 91), ("0:9", -9), ("", 0)],  # before Slurm 23.02, and since
)
def test_exit_codes_of_old_and_new_versions(tmp_path, monkeypatch, printed, code):
    squeue = tmp_path / "squeue"
    squeue.write_text(f"#!/bin/sh\necho '7|1|FAILED|0|{printed}|1700000000|None|a.b|c.plan.6'\n")
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    task = Listing("someone").tasks("plan")[7]

    assert (task.id, job_state(task, "its.log").exit_code) == ("7_1", code)


@pytest.mark.parametrize(
    ("state", "restarts", "expected", "words"),
    [
        ("SUSPENDED", 0, "pending", "suspended"),
        ("REQUEUE_HOLD", 1, "pending", "scontrol release"),
        ("PENDING", 10, "pending", "requeued 10 of"),
        ("PENDING", 11, "interrupted", "resume it"),
    ],
)
def test_a_job_that_makes_no_progress_is_not_shown_as_running(state, restarts, expected, words):
    found = job_state(Task("1", "1_0", state, restarts, 0, None, "None"), None)
    assert found.state == expected
    assert words in found.reason


POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("QOSMaxWallDurationPerJobLimit", "allows less time"),
        ("AssocMaxWallDurationPerJobLimit", "allows less time"),
        ("QOSMaxCpuPerJobLimit", "Lower --cpus or --pack"),
        ("AssocMaxMemPerNode", "Lower --memory or --pack"),
        ("MaxGRESPerAccount", "Lower --gpus or --pack"),
        ("QOSMaxBillingPerUser", "Lower what it asks for"),
        ("QOSMaxCpuMinutesPerJobLimit", "size times its time"),
        ("AssocGrpGRESRunMinutes", "size times its time"),
        ("MaxCpuRunMinsPerUser", "size times its time"),
        ("AssocGrpBillingMinutes", "allocation does not cover"),
        ("QOSGrpWallLimit", "allocation does not cover"),
        ("QOSMinGRES", "Raise --gpus"),
        ("QOSMaxNodePerUserLimit", "may not run such a job"),
        ("", "does not say which"),
    ],
)
def test_each_limit_of_accounting_has_its_advice(limit, words):
    refusal = f"sbatch failed: {limit}; allocation failure: {POLICY}"
    assert words in limits.advice(refusal)
    assert not limits.full_queue(refusal)


@pytest.mark.parametrize(
    "limit",
    [
        *("QOSMaxSubmitJobPerUserLimit", "AssocMaxSubmitJobLimit", "QOSGrpSubmitJobsLimit"),
        *("AssocGrpSubmitJobsLimit", "MaxSubmitJobsPerAccount", "MaxJobCount"),
    ],
)
def test_a_limit_on_queued_jobs_is_waited_for(limit):
    assert limits.full_queue(f"sbatch failed: {limit}; {POLICY}") == limit


def test_a_long_wait_asks_squeue_at_most_twice_a_minute(monkeypatch):
    clock, asked = SimpleNamespace(now=1000), []
    monkeypatch.setattr(listing, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(listing, "call", lambda *_, **__: asked.append(clock.now) or "")
    jobs = Listing("someone")
    for clock.now in range(1000, 1661):
        jobs.tasks("plan")
        if not clock.now % 7:
            jobs.expire()  # as after each array of a sweep that is being fed in

    assert sum(when < 1010 for when in asked) >= 5
    assert 15 <= sum(when > 1060 for when in asked) <= 20


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        ("wandb login Zq81LmN0Zq81LmN0", True),
        ("module load cuda; export HF_TOKEN='hf_Ab3dE6gH9jK2'", True),
        ("export https_proxy=http://me:hunter2@proxy:3128", True),
        ("wandb login $WANDB_API_KEY", False),
        ('export API_KEY="$mine" PASSWORD=`cat word` HF_TOKEN=$(cat ~/.token)', False),
        ("export TOKENIZERS_PARALLELISM=false SSL_KEY=/etc/a.key", False),
    ],
)
def test_a_setup_line_may_name_a_secret_but_not_hold_it(monkeypatch, line, is_refused):
    monkeypatch.setenv("WANDB_API_KEY", "Zq81LmN0Zq81LmN0")
    with pytest.raises(Refused, match="--secret") if is_refused else contextlib.nullcontext():
        environment.refuse_typed_secrets([line], {}, SimpleNamespace(secrets=[]))
