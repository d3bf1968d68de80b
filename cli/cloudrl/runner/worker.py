"""The runner of a job, started by its queue's bootstrap."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cloudrl.core.aws import AwsNotSetUp
from cloudrl.core.errors import CloudrlError
from cloudrl.core.exit_codes import CANNOT_WORK, RUN_FAILED, TRY_AGAIN
from cloudrl.core.records import FINISHED, Run, State
from cloudrl.core.shares import gpus_for
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Store
from cloudrl.runner.claims import execute
from cloudrl.runner.crashes import record_death
from cloudrl.runner.job import Job, open_job
from cloudrl.runner.pack import fork_each
from cloudrl.runner.secrets import Secrets
from cloudrl.runner.shutdown import Shutdown

# SIGKILL follows SIGTERM by 30 s on Batch, and the last upload needs its share of that.
_LONGEST_GRACE = 15


def on_batch(job: dict[str, Any]) -> int:
    """Executes the runs of the job, or the child of an array, that Batch's variables name."""
    index = job["first"] + int(os.environ.get("AWS_BATCH_JOB_ARRAY_INDEX", "0"))
    job_try = int(os.environ.get("AWS_BATCH_JOB_ATTEMPT", "1"))
    shutdown = partial(Shutdown, "its host told it to stop", longest_grace=_LONGEST_GRACE)
    return main(job, index, os.environ["AWS_BATCH_JOB_ID"], job_try, shutdown, owns_gpus=True)


def on_this_machine(job: dict[str, Any]) -> int:
    """Executes the run of one of the docker queue's containers."""
    return main(job, job["index"], job["id"], 1, partial(Shutdown, "cloudrl was stopped"))


def main(
    submission: dict[str, Any],
    index: int,
    name: str,
    job_try: int,
    await_shutdown: Callable[[], Shutdown],
    devices: Sequence[str] = (),
    **facts: Any,
) -> int:
    """Executes the runs of one job of a submission, and returns the job's exit code.

    `devices` names its GPUs, where they do not count from 0. `facts` are further fields of `Job`.
    """
    where = [submission[key] for key in ("store", "project", "experiment", "id")]
    store, project, experiment, id_ = where

    def work(position: int) -> int:
        shutdown = await_shutdown()
        try:
            with open_job(*where, shutdown=shutdown, name=name, job_try=job_try) as job:
                pack, gpus = job.plan.jobs[index], job.plan.settings.gpus
                if position >= len(pack):  # the last pack may be short
                    return 0
                if gpus and len(pack) > 1:
                    os.environ["CUDA_VISIBLE_DEVICES"] = _named(gpus_for(position, gpus), devices)
                return _execute(replace(job, **facts), job.plan.runs[pack[position]])
        except (CloudrlError, OSError) as error:
            return _exit_code_of(error)
        except Exception:  # noqa: BLE001 (a bug must not have the training repeated ten times)
            traceback.print_exc()
            return CANNOT_WORK

    def speak_for(position: int, code: int) -> int:
        """Ends a killed runner's run, which would else seem to last as long as the pack."""
        reason = f"cloudrl's runner was killed by signal {-code}"
        try:
            records = ExperimentStore(Store(store), project, experiment)
            plan = records.plan(id_)
            if not plan or position >= len(plan.jobs[index]):
                return 0
            run, secrets = plan.runs[plan.jobs[index][position]], plan.settings.secrets
            return _exit_code(record_death(records, run, name, reason, Secrets.named(secrets)))
        except (CloudrlError, OSError) as error:
            return _exit_code_of(error)

    size = int(submission.get("pack", 1))
    if size == 1:
        return work(0)
    ends = fork_each([partial(work, n) for n in range(size)])
    codes = {speak_for(position, code) if code < 0 else code for position, code in ends}
    return TRY_AGAIN if TRY_AGAIN in codes else max(codes)  # a new try skips the runs that ended


def _named(gpus: list[int], devices: Sequence[str]) -> str:
    if devices and gpus[-1] >= len(devices):
        raise CloudrlError(f"Its job got {len(devices)} GPU, too few for its pack. Lower --pack.")
    return ",".join(devices[gpu] if devices else str(gpu) for gpu in gpus)


def _execute(job: Job, run: Run) -> int:
    print(f"cloudrl logs {job.records.name} {run.id}  # shows this run", flush=True)
    report = execute(job, run)
    if report is None:
        print("cloudrl: nothing to do; the run has ended, is cancelled, or another job has it")
        return TRY_AGAIN if job.shutdown.reason else 0
    print(*report.last_lines, f"cloudrl: {report.state} {report.reason or ''}", sep="\n")
    return _exit_code(None if report.retrying else report.state)


def _exit_code(state: State | None) -> int:
    if state in (None, "interrupted"):
        return TRY_AGAIN
    return 0 if state in FINISHED else RUN_FAILED


def _exit_code_of(error: Exception) -> int:
    """Prints an error, and tells whether another try may escape it."""
    print(f"cloudrl: {error}", file=sys.stderr)
    # The credentials worked for the bootstrap, so their failure is the host's.
    is_passing = isinstance(error, AwsNotSetUp) or getattr(error, "transient", False)
    return TRY_AGAIN if is_passing else CANNOT_WORK
