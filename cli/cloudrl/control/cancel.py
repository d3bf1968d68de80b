"""Stops runs that are queued or running. Their files stay."""

import logging
import time
from collections.abc import Iterable, Sequence

from cloudrl.compute.queues.plan_lock import is_present
from cloudrl.core.errors import listed
from cloudrl.core.pacing import LATE_POLL_EVERY, LONG_RUN
from cloudrl.core.records import Plan
from cloudrl.core.store.layout import EVERY_RUN
from cloudrl.core.store.requests import RequestStore
from cloudrl.spec.labels import select
from cloudrl.state.owners import Confirm, announce, current_owner, others_runs
from cloudrl.state.polling import readings
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView

log = logging.getLogger(__name__)

REASON = "stopped by `cloudrl cancel`"
_LAST_UPLOAD = 30


def stop(reader: StateReader, views: Sequence[RunView], reason: str, whole_plans: bool) -> None:
    """Tells these runs, or every run of their plans, to stop. It does not wait for them."""
    for plan in {view.plan.id: view.plan for view in views}.values():
        runs = None if whole_plans else [view.run for view in views if view.plan is plan]
        for run_key in [run.key for run in runs] if runs else [EVERY_RUN]:
            reader.records.cancel(plan.id, run_key, reason)
        reader.queue(plan).cancel(reader.records, plan, runs)


def cancel(
    reader: StateReader, names: Sequence[str], confirm: Confirm | None
) -> tuple[list[RunView], list[str]]:
    """Stops the named runs, or all runs and their requests, and waits for the runs to end.

    Returns the runs that it stopped, and the ids of the live requests that it ended.
    """
    planned, requests = reader.read(), Requests.read(reader)
    views, ended = requests.with_unplanned(planned), requests.live()
    chosen = {run.id for run in select([view.run for view in views.values()], names)}
    unplanned = {id_ for id_ in chosen if views[id_] is not planned.get(id_)}
    live = [views[id_] for id_ in chosen if views[id_].held or id_ in unplanned]
    owner, records = current_owner(reader.root), map(requests.record, [] if names else ended)
    owners = {record.lanes[0].owner or owner for record in records if record} - {owner}
    if others := others_runs(live, owner) or (owners and f"the work of {listed(owners)}"):
        announce(f"This cancels {others} in '{reader.records.name}'.", confirm)
    unplanned = {id_ for id_ in unplanned if not views[id_].cancel_marked}
    # A request whose lease has expired is told too, since its process may only be asleep.
    for id_, markers in requests.markers.items():
        for run_id in (unplanned if names else [EVERY_RUN]) if markers.is_open else ():
            RequestStore(reader.records).cancel(id_, run_id, "it was cancelled")
    views = reader.read()  # with any plan that was written before its controller saw that
    chosen = chosen if names else set(views)
    marked: set[tuple[str, str]] = set()
    # Again until none is left, because two plans may have asked for the same run.
    while held := [
        view
        for id_, view in views.items()
        if id_ in chosen and view.job_alive and not view.settled
        if (view.plan.id, id_) not in marked
    ]:
        stop(reader, held, REASON, whole_plans=not names)
        marked |= {(view.plan.id, view.run.id) for view in held}
        views = reader.read()

    asked = {id_ for _, id_ in marked}
    known, seconds = reader.plans, max((_time_to_stop(views[id_]) for id_ in asked), default=0)
    busy = {views[id_].plan.id: views[id_].plan for id_ in asked if views[id_].held}
    if hosts := {plan.host for plan in _on_other_machines(reader, busy.values())}:
        log.info("Waiting up to %d seconds for the runs on %s to stop.", seconds, listed(hosts))
    deadline = time.monotonic() + seconds
    for views in readings(reader):
        if not any(views[id_].held for id_ in asked) or time.monotonic() > deadline:
            break
    # Another machine may have died unseen. Any that lives has had its time to stop by now.
    if unheard := [] if names else _on_other_machines(reader, known):
        for plan in unheard:
            reader.records.cancel(plan.id, EVERY_RUN, REASON)
            reader.records.close(plan.id, {})
        views = reader.read()
    views = Requests.read(reader).with_unplanned(views) if unplanned else views
    stopped = asked | {id_ for id_ in unplanned & views.keys() if views[id_].cancel_marked}
    return [view for id_, view in views.items() if id_ in stopped], [] if names else ended


def _on_other_machines(reader: StateReader, plans: Iterable[Plan]) -> list[Plan]:
    """Selects the local plans whose submitter is on another machine, and may have died unseen."""
    return [
        plan
        for plan in plans
        if not reader.has_ended(plan) and not reader.queue(plan).can.remote
        if is_present(reader.records, plan) is None
    ]


def _time_to_stop(view: RunView) -> float:
    may_poll_seldom = time.time() - view.plan.created > LONG_RUN
    return (LATE_POLL_EVERY if may_poll_seldom else 0) + view.plan.settings.grace + _LAST_UPLOAD
