"""Takes a run through its attempts, unless it is another job's to make."""

from __future__ import annotations

import socket
import time
from dataclasses import replace
from functools import partial

from cloudrl.runner.attempt import Attempt
from cloudrl.runner.job import Job
from cloudrl.store.layout import EVERY_RUN
from cloudrl.store.records import Claim, Mark, Report, Run


def execute(job: Job, run: Run) -> Report | None:
    """The report of the last attempt that this call made; None if it made none."""
    experiment = job.experiment
    number, failures = run.after + 1, 0
    report = None
    while not job.shutdown.reason and not job.patiently(partial(_is_cancelled, job, run)):
        claim = Claim(job.plan.id, job.name, job.job_try, socket.gethostname(), time.time())
        mark: Mark | None
        if job.patiently(partial(experiment.claim, run, number, claim)):
            report = Attempt(job, run, number).make()
            retrying = report.state == "failed" and failures < job.plan.settings.retries
            report = replace(report, retrying=retrying)
            job.patiently(partial(experiment.write_report, run, number, report))
            mark = "retrying" if retrying else None
        else:
            mark = job.patiently(partial(_left_by_earlier_try, job, run, number))
        if mark not in ("retrying", "interrupted"):
            break
        failures += mark == "retrying"
        number += 1
    return report


def _left_by_earlier_try(job: Job, run: Run, number: int) -> Mark | None:
    """How an attempt ended, if it is this very job's: no other is known to have ended."""
    owner = job.experiment.claimant(run, number)
    if owner is None or owner.job != job.name or owner.job_try >= job.job_try:
        return None
    return job.experiment.end_mark(run, number) or "interrupted"


def _is_cancelled(job: Job, run: Run) -> bool:
    return job.experiment.cancel_reason(job.plan.id, run.key, EVERY_RUN) is not None
