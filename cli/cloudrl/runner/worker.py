"""The runner of a job on a remote host, started by the bootstrap."""

from __future__ import annotations

import sys

from cloudrl.errors import CloudrlError
from cloudrl.runner.claims import execute
from cloudrl.runner.job import open_job
from cloudrl.runner.shutdown import Shutdown


def main(submission: dict[str, str], index: int, name: str, job_try: int) -> int:
    """Make one run of a submission, and return the job's exit code."""
    shutdown = Shutdown()
    try:
        with open_job(
            submission["store"],
            submission["project"],
            submission["experiment"],
            submission["id"],
            shutdown,
            name=name,
            job_try=job_try,
        ) as job:
            run = job.plan.runs[index]
            print(f"cloudrl logs {job.experiment.name} {run.id}  # shows this run", flush=True)
            report = execute(job, run)
    except (CloudrlError, OSError) as error:
        print(f"cloudrl: {error}", file=sys.stderr)
        return 1
    if report is None:
        print("cloudrl: nothing to do; the run has ended, is cancelled, or another job has it")
        return 1 if shutdown.reason else 0
    print(*report.last_lines, f"cloudrl: {report.state} {report.reason or ''}", sep="\n")
    return 0 if report.state == "succeeded" else 1
