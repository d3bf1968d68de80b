"""What a Slurm job does on its node. It ships to workers, as the runner does."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from cloudrl.compute.queues.sealing import set_the_rest
from cloudrl.core.exit_codes import CANNOT_WORK, TRY_AGAIN
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Store
from cloudrl.runner import worker
from cloudrl.runner.shutdown import Shutdown

MOST_REQUEUES = 10
OUT_OF_REQUEUES = f"its job was requeued {MOST_REQUEUES} times, which is the most; resume it"
_STOPPED = "Slurm stopped its job, for a preemption, its time limit or an scancel"
_SIGNAL_LAG = 0.25  # Slurm signals a job's processes one after another


class _StepShutdown(Shutdown):
    """For a command with srun. When a GraceTime begins, Slurm signals only what srun started."""

    def await_own_signal(self) -> None:
        super().await_own_signal()
        try:
            if not self.reason and _was_preempted(_shown(_job_name())):
                self._on_signal(signal.SIGTERM, None)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"cloudrl: cannot tell whether the job was preempted: {error}", file=sys.stderr)


def main(job: dict[str, Any]) -> int:
    """Executes the runs of one job of an array, and requeues it if they were cut short."""
    env = os.environ
    name = _job_name()
    restarts = int(env.get("SLURM_RESTART_COUNT", "0"))
    if restarts > MOST_REQUEUES:
        print(f"cloudrl: {OUT_OF_REQUEUES}")
        return CANNOT_WORK
    # As when the controller took a job long after sbatch gave up: its runs may be another's by now.
    if ExperimentStore(Store(job["store"]), job["project"], job["experiment"]).is_closed(job["id"]):
        print("cloudrl: nothing to do; this submission has ended")
        return 0
    set_the_rest(job)
    may_requeue = restarts < MOST_REQUEUES
    shutdown = _StepShutdown if job.get("has_srun") else Shutdown
    code = worker.main(
        job,
        job["first"] + int(env["SLURM_ARRAY_TASK_ID"]),
        name,
        restarts + 1,
        partial(shutdown, _STOPPED if may_requeue else OUT_OF_REQUEUES, signal_lag=_SIGNAL_LAG),
        devices=list(filter(None, env.get("CUDA_VISIBLE_DEVICES", "").split(","))),
        root=Path(job["root"]),
        timeout_spans_tries=True,
    )
    if code == TRY_AGAIN and may_requeue:
        try:
            _requeue(name, restarts)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"cloudrl: the job could not be requeued: {error}", file=sys.stderr)
    return code


def _job_name() -> str:
    return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"


def _shown(name: str) -> dict[str, str]:
    show = ["scontrol", "--oneliner", "show", "job", name]
    words = subprocess.check_output(show, encoding="utf-8", errors="replace").split()
    return dict(reversed([word.partition("=")[::2] for word in words]))  # the first of each name


def _was_preempted(job: dict[str, str]) -> bool:
    return job.get("PreemptTime", "None") != "None"


def _requeue(name: str, restarts: int) -> None:
    """Requeues this job, unless Slurm already has or someone has cancelled it."""
    job = _shown(name)
    was_cut_short = job["JobState"] == "RUNNING" or job["Reason"] == "TimeLimit"
    if (was_cut_short or _was_preempted(job)) and int(job["Restarts"]) == restarts:
        sys.stdout.flush()  # Slurm answers with a signal
        subprocess.check_call(["scontrol", "requeue", name])
