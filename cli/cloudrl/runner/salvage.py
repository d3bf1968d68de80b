"""Finishes storing an attempt whose runner died or met a full disk."""

from __future__ import annotations

from dataclasses import replace

from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import AttemptReport, Run
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import stored_segments
from cloudrl.runner import earlier_attempts
from cloudrl.runner.monitor.observers import NO_ROOM_TO_SCORE, Observers
from cloudrl.runner.outputs.full_disk import is_full
from cloudrl.runner.outputs.storage import storage_for
from cloudrl.runner.secrets import Secrets


def salvage(
    records: ExperimentStore, run: Run, attempt: int, secrets: Secrets
) -> AttemptReport | None:
    """Stores the files that a runner left. Returns the report, if its command had ended."""
    storage, files = storage_for(records, run, attempt, secrets), RunFiles(records, run)

    def read_again(report: AttemptReport) -> AttemptReport:
        claim = records.claimant(run, attempt)
        plan = claim and records.plan(claim.submission)
        if not plan or report.exit_code is None:  # its command never started
            return report
        notes: list[str] = []
        observers = Observers(plan.settings, run, storage, secrets, notes.append)
        history, saves = (
            list(stored_segments(files, attempt)),
            earlier_attempts.saves(files, attempt),
        )
        observers.continue_from(attempt, replace(report, exit_code=None), history, saves)
        observers.score_checkpoints(finished=report.exit_code == 0)
        if observers.full_disk:
            raise observers.full_disk
        warnings = [each for each in report.warnings if each != NO_ROOM_TO_SCORE]
        return observers.describe(replace(report, warnings=warnings))

    try:
        return storage.salvage(read_again)
    except OSError as error:
        if is_full(error):
            raise no_room(records, run) from error
        raise


def no_room(records: ExperimentStore, run: Run) -> CloudrlError:
    """Returns the error for a run whose outcome cannot be recorded on a full disk."""
    return CloudrlError(
        f"The disk is full, so the outcome of run {run.id[:8]} is not yet recorded. Its files are "
        f"safe. Free some space, and `cloudrl resume {records.name}` records it and goes on."
    )
