"""Stops runs that are queued or running. Their files stay."""

import time
from collections.abc import Sequence

from cloudrl.experiment.labels import select
from cloudrl.state.ledger import Ledger
from cloudrl.state.pace import readings
from cloudrl.state.run_view import RunView
from cloudrl.store.layout import EVERY_RUN

_REASON = "stopped by `cloudrl cancel`"
_LAST_UPLOAD = 30


def cancel(ledger: Ledger, names: Sequence[str]) -> list[RunView]:
    """The runs that it stopped, as they stand once they have had their grace period."""
    records = ledger.records
    views = ledger.read()
    chosen = {run.id for run in select([each.run for each in views.values()], names)}
    asked: set[str] = set()
    marked: set[tuple[str, str]] = set()
    # Again until none is left, because two submissions may have asked for the same run.
    while held := [
        each
        for id_, each in views.items()
        if id_ in chosen
        and each.job_alive
        and not each.settled
        and (each.plan.id, id_) not in marked
    ]:
        for plan in {each.plan.id: each.plan for each in held}.values():
            runs = [each.run for each in held if each.plan is plan] if names else None
            for run_key in [run.key for run in runs] if runs else [EVERY_RUN]:
                records.cancel(plan.id, run_key, _REASON)
            ledger.queue(plan).cancel(records, plan, runs)
        asked |= {each.run.id for each in held}
        marked |= {(each.plan.id, each.run.id) for each in held}
        views = ledger.read()

    grace = max((views[id_].plan.settings.grace for id_ in asked), default=0)
    deadline = time.monotonic() + grace + _LAST_UPLOAD
    for views in readings(ledger):
        if not any(views[id_].held for id_ in asked) or time.monotonic() > deadline:
            break
    return [each for id_, each in views.items() if id_ in asked]
