"""Records the failure of a run whose runner died. The runner's parent process calls it."""

from __future__ import annotations

import socket
import time
from dataclasses import replace

from cloudrl.core.records import FINISHED, AttemptReport, Claim, Run, State
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import stored_segments
from cloudrl.runner.monitor.last_values import LastValues
from cloudrl.runner.outputs.full_disk import complains_of_room
from cloudrl.runner.outputs.recovery import recover_points
from cloudrl.runner.outputs.storage import storage_for
from cloudrl.runner.salvage import salvage
from cloudrl.runner.secrets import Secrets


def record_death(
    records: ExperimentStore, run: Run, job: str, reason: str, secrets: Secrets
) -> State | None:
    """Fails the attempt that a dead runner was executing, and stores the files that it left.

    Returns the run's state, or None if the job had no attempt under way.
    """
    attempt, claim = records.latest_claim(run)
    if claim is None or claim.job != job:
        return None
    mark = records.end_mark(run, attempt)
    if mark:
        return None if mark == "retrying" else mark
    if outcome := salvage(records, run, attempt, secrets):
        return outcome.state

    storage = storage_for(records, run, attempt, secrets)
    storage.adopt()
    progress = records.report(run, attempt, "running") or AttemptReport("running")
    latest = LastValues(progress)
    if storage.attempt_folder.exists() and (plan := records.plan(claim.submission)):
        segments = list(stored_segments(RunFiles(records, run), attempt))
        segments += recover_points(storage, plan.settings, segments, attempt, secrets)
        storage.store_unfinished()
        for segment in segments:
            if segment.attempt == attempt:
                latest.see(segment.writer, segment.points)
    step, metrics = latest.step_and_metrics()
    report = replace(progress, state="failed", reason=reason, step=step, metrics=metrics)
    report = replace(report, secondary=latest.secondary, stepless=latest.stepless)
    records.write_report(run, attempt, replace(report, full_disk=complains_of_room([reason])))
    return "failed"


def record_death_before_claim(
    records: ExperimentStore, run: Run, submission: str, reason: str
) -> State | None:
    """Fails the attempt that a killed runner was about to claim.

    Returns the run's state, or None if another submission has the run.
    """
    attempt, claim = records.latest_claim(run)
    if claim and claim.submission != submission:
        return None
    attempt += claim is not None  # it died between a failure and its retry
    ours = Claim(submission, submission, 1, socket.gethostname(), time.time())
    if attempt > 1:  # a new claim would keep what the last one left from being stored
        plan = records.plan(submission)
        salvage(records, run, attempt - 1, Secrets.named(plan.settings.secrets if plan else ()))
        mark = records.end_mark(run, attempt - 1)
        if finished := next((state for state in FINISHED if state == mark), None):
            return finished
    if not records.claim(run, attempt, ours):
        return None
    records.write_report(run, attempt, AttemptReport("failed", reason=reason))
    return "failed"
