"""Tells which runs a full disk has left without an outcome of their own."""

import contextlib
from collections.abc import Iterable

from cloudrl.core.errors import CloudrlError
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


def record_outcomes(records: ExperimentStore, views: Iterable[RunView]) -> bool:
    """Records those that wait for room, if there is room now. Returns whether any waited."""
    waiting = [view for view in views if is_unrecorded(records, view)]
    for view in waiting:
        from cloudrl.compute.queues.unrecorded import record_outcome  # the runner is slow to import

        with contextlib.suppress(CloudrlError):  # its status names `resume`, which tells why
            record_outcome(records, view.plan, view.run, view.attempts)
    return bool(waiting)
