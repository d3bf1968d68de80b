"""Summarises a run's points, once its outcome and its files are safe."""

from __future__ import annotations

import contextlib
from functools import partial
from pathlib import Path

from cloudrl.core.records import AttemptReport, Run
from cloudrl.core.store.layout import METRICS
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics_summary import LARGE, try_to_summarise
from cloudrl.runner.job import Job
from cloudrl.runner.shutdown import Interrupted


def may_need_summary(report: AttemptReport, attempt: int, folder: Path) -> bool:
    """Tells, without asking the store, whether the run has ended and may have many points."""
    if report.retrying or report.state in ("interrupted", "cancelled"):
        return False
    own = folder / METRICS
    return attempt > 1 or (own.exists() and own.stat().st_size >= LARGE)


def summarise(job: Job, run: Run, attempt: int) -> None:
    """Stores the summary, unless a signal comes first."""
    files, claim_of = RunFiles(job.records, run), partial(job.records.claimant, run)
    with contextlib.suppress(Interrupted), job.shutdown.interruptible():
        try_to_summarise(files, attempt, claim_of)
