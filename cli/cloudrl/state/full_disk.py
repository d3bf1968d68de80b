"""Tells which runs a full disk has left without an outcome of their own."""

from cloudrl.core.store import unrecorded
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Damaged
from cloudrl.state.run_view import RunView

UNRECORDED = "it ended on a full disk; with room again, `cloudrl resume` records its outcome"


def is_unrecorded(records: ExperimentStore, view: RunView) -> bool:
    """Tells whether its last attempt has ended, and waits for room to be recorded."""
    if view.held or view.mark != "running":
        return False
    folder = records.backend.local_path(f"{records.run_prefix(view.run)}/{view.attempts}")
    return bool(folder and unrecorded.find(folder))


def lacked_room(records: ExperimentStore, view: RunView) -> bool:
    """Tells whether a full disk has had the last word on it, and not its script."""
    if view.mark != "failed":
        return is_unrecorded(records, view)
    try:
        report = records.report(view.run, view.attempts, view.mark)
    except Damaged:  # which its status tells
        return False
    return bool(report and report.full_disk)
