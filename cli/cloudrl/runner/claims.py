"""Takes a run through its attempts, unless it is another job's to make."""

from __future__ import annotations

import socket
import time
from functools import partial

from cloudrl.model.records import AttemptReport, Claim, Mark, Run
from cloudrl.runner.attempt import Attempt
from cloudrl.runner.job import Job
from cloudrl.runner.outputs.storage import storage_for
from cloudrl.store.layout import EVERY_RUN


def execute(job: Job, run: Run) -> AttemptReport | None:
    """Returns the report of the last attempt that this call made or stored; None if none."""
    records = job.records
    if run.after:  # that attempt may have succeeded, and only failed to store its outputs
        job.patiently(storage_for(records, run, run.after).salvage)
        if success := job.patiently(partial(records.report, run, run.after, "succeeded")):
            return success
    number, failures = run.after + 1, 0
    report = None
    while not job.shutdown.reason and not job.patiently(partial(_is_cancelled, job, run)):
        claim = Claim(job.plan.id, job.name, job.job_try, socket.gethostname(), time.time())
        mark: Mark | None
        if job.patiently(partial(records.claim, run, number, claim)):
            report = Attempt(job, run, number).make(may_retry=failures < job.plan.settings.retries)
            mark = "retrying" if report.retrying else None
        else:
            mark = job.patiently(partial(_left_by_earlier_try, job, run, number))
        if mark not in ("retrying", "interrupted"):
            break
        failures += mark == "retrying"
        number += 1
    return report


def _left_by_earlier_try(job: Job, run: Run, number: int) -> Mark | None:
    """How an attempt ended, if it is this very job's: no other is known to have ended."""
    owner = job.records.claimant(run, number)
    if owner is None or owner.job != job.name or owner.job_try >= job.job_try:
        return None
    storage_for(job.records, run, number).salvage()
    return job.records.end_mark(run, number) or "interrupted"


def _is_cancelled(job: Job, run: Run) -> bool:
    return job.records.cancel_reason(job.plan.id, run.key, EVERY_RUN) is not None
