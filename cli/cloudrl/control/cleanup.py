"""Finishes what ended jobs left undone. It is apart from `state`, which never writes."""

import contextlib
import logging

from cloudrl.core.errors import CloudrlError
from cloudrl.state.full_disk import is_unrecorded
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView

log = logging.getLogger(__name__)


def clear_up(reader: StateReader) -> set[str]:
    """Releases and closes each plan that the last reading found ended. Returns their ids."""
    cleared = set()
    for plan, poll in reader.take_unclosed():
        try:
            reader.queue(plan).release(plan)
            reader.queue(plan).release_stored(reader.records, plan)
            reader.records.close(plan.id, poll.jobs)
            cleared.add(plan.id)
        except (CloudrlError, OSError) as error:  # a reader need not have the right to write
            log.warning("%s. The next command will try again.", str(error).rstrip("."))
    return cleared


def read_and_clear_up(
    reader: StateReader, last: dict[str, RunView] | None = None
) -> dict[str, RunView]:
    """Clears up after the `last` reading or a new one, and reads again if that may stop a run."""
    views = reader.read() if last is None else last
    cleared = clear_up(reader)
    unsettled = {v.plan.id: v.plan for v in views.values() if v.begun and not v.settled}
    if any(not reader.queue(unsettled[id_]).can.remote for id_ in cleared & unsettled.keys()):
        return reader.read()
    return views


def record_outcomes(reader: StateReader, views: dict[str, RunView]) -> dict[str, RunView]:
    """Records the attempts that ended on a full disk, if there is room, and returns the state."""
    waiting = [view for view in views.values() if is_unrecorded(reader.records, view)]
    for view in waiting:
        from cloudrl.compute.queues.unrecorded import record_outcome  # the runner is slow to import

        with contextlib.suppress(CloudrlError, OSError):  # `resume` says why, as its status tells
            record_outcome(reader.records, view.plan, view.run, view.attempts)
    return reader.read() if waiting else views
