"""Takes a run through its attempts, unless it is another job's to make."""

from __future__ import annotations

import socket
import time
from functools import partial

from cloudrl.runner.attempt import Attempt
from cloudrl.runner.job import Job
from cloudrl.runner.storage import patiently
from cloudrl.store.layout import EVERY_RUN
from cloudrl.store.records import Claim, Report, Run


def execute(job: Job, run: Run) -> Report | None:
    """The report of the last attempt that this call made; None if it made none."""
    experiment, retries = job.experiment, job.plan.settings.retries
    number, failures = run.after + 1, 0
    report = None
    while not job.shutdown.reason and failures <= retries:
        if patiently(partial(_is_cancelled, job, run), job.shutdown):
            break
        claim = Claim(job.plan.id, job.name, job.job_try, socket.gethostname(), time.time())
        if patiently(partial(experiment.claim, run, number, claim), job.shutdown):
            report = Attempt(job, run, number).make()
            patiently(partial(experiment.write_report, run, number, report), job.shutdown)
            if report.state != "failed":
                break
            failures += 1
        else:
            # Only an earlier try of this very job is known to have ended.
            owner = experiment.claimant(run, number)
            if owner is None or owner.job != job.name or owner.job_try >= job.job_try:
                break
            state = experiment.end_state(run, number)
            if state == "failed":
                failures += 1
            elif state not in (None, "interrupted"):
                break
        number += 1
    return report


def _is_cancelled(job: Job, run: Run) -> bool:
    return job.experiment.cancel_reason(job.plan.id, run.key, EVERY_RUN) is not None
