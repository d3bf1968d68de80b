"""Clears up after plans whose jobs have ended. Reading the state never does."""

import logging

from cloudrl.errors import CloudrlError
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView

log = logging.getLogger(__name__)


def clear_up(ledger: Ledger) -> set[str]:
    """Releases and closes each plan that the last reading found ended. Returns their ids."""
    cleared = set()
    for plan, poll in ledger.take_unclosed():
        try:
            ledger.queue(plan).release(plan)
            ledger.queue(plan).release_stored(ledger.records, plan)
            ledger.records.close(plan.id, poll.jobs)
            cleared.add(plan.id)
        except (CloudrlError, OSError) as error:  # a reader need not have the right to write
            log.warning("%s. The next command will try again.", str(error).rstrip("."))
    return cleared


def read_and_clear_up(ledger: Ledger, last: dict[str, RunView] | None = None) -> dict[str, RunView]:
    """Clears up after the `last` reading or a new one, and reads again if that may stop a run."""
    views = ledger.read() if last is None else last
    cleared = clear_up(ledger)
    unsettled = {v.plan.id: v.plan for v in views.values() if v.begun and not v.settled}
    if any(not ledger.queue(unsettled[id_]).can.remote for id_ in cleared & unsettled.keys()):
        return ledger.read()
    return views
