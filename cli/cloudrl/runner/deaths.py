"""Speaks for a runner that died, from the process that started it."""

from __future__ import annotations

from cloudrl.store.layout import ExperimentStore
from cloudrl.store.records import Report, Run


def record_death(experiment: ExperimentStore, run: Run, job: str, reason: str) -> bool:
    """Fail the attempt that the job had under way. False if it had none."""
    attempt = run.after + 1
    while experiment.claimant(run, attempt + 1):
        attempt += 1
    claim = experiment.claimant(run, attempt)
    if claim is None or claim.job != job or experiment.end_mark(run, attempt):
        return False
    experiment.write_report(run, attempt, Report("failed", reason=reason))
    return True
