"""The runner of a job in a container, started by its queue's bootstrap."""

from __future__ import annotations

import sys

from cloudrl.errors import CloudrlError
from cloudrl.runner.claims import execute
from cloudrl.runner.job import Job, open_job
from cloudrl.runner.shutdown import Shutdown
from cloudrl.store.records import Run

# SIGKILL follows SIGTERM by 30 s on Batch, and the last upload needs its share of that.
_LONGEST_GRACE = 15


def main(
    submission: dict[str, str], index: int, name: str, job_try: int, on_this_machine: bool = False
) -> int:
    """Make the runs of one job of a submission, and return the job's exit code."""
    shutdown = (
        Shutdown("cloudrl was stopped")
        if on_this_machine
        else Shutdown("its host told it to stop", patience=_LONGEST_GRACE)
    )
    where = (submission[key] for key in ("store", "project", "experiment", "id"))
    try:
        with open_job(*where, shutdown=shutdown, name=name, job_try=job_try) as job:
            went_well = [_make(job, job.plan.runs[number]) for number in job.plan.jobs[index]]
    except (CloudrlError, OSError) as error:
        print(f"cloudrl: {error}", file=sys.stderr)
        return 1
    return 0 if all(went_well) else 1


def _make(job: Job, run: Run) -> bool:
    print(f"cloudrl logs {job.experiment.name} {run.id}  # shows this run", flush=True)
    report = execute(job, run)
    if report is None:
        print("cloudrl: nothing to do; the run has ended, is cancelled, or another job has it")
        return not job.shutdown.reason
    print(*report.last_lines, f"cloudrl: {report.state} {report.reason or ''}", sep="\n")
    return report.state == "succeeded"
