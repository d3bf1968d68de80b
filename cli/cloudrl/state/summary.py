"""Turns views of runs into the status that users get, with as few reads as its use allows."""

import logging
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial

from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import State
from cloudrl.core.store.rereading import repeated
from cloudrl.state.cost import added
from cloudrl.state.estimates import with_estimates
from cloudrl.state.inventory import take_inventory
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView
from cloudrl.state.spending import cost_by_plan
from cloudrl.state.staleness import Staleness
from cloudrl.state.status import RunStatus, Status, most_urgent
from cloudrl.state.tuning import own_runs

log = logging.getLogger(__name__)

Progress = Callable[[Status], object]

_MOST_LIVE_ROWS = 50  # read in full at every reading


def whole_status(
    reader: StateReader, planned: Mapping[str, RunView], requests: Requests, rows: int | None
) -> Status:
    """Adds to a reading the rest of `cloudrl status`: what is stale, the request, the cost."""
    every = list(requests.with_unplanned(planned).values())
    views = own_runs(every, {})
    found = repeated(lambda: with_inventory(status_of(reader, views, rows), reader, views, rows))
    found = with_staleness(found, reader, views, rows)
    costs = cost_by_plan(reader, every)
    request = next(map(requests.status, requests.latest()), None)
    return replace(found, spent=added(costs.values()), billed=bool(costs), request=request)


def status_of(reader: StateReader, views: Sequence[RunView], rows: int | None = None) -> Status:
    """Describes the runs. Beyond the `rows` most urgent, healthy ones are described briefly."""
    with_reason = {view.run.id for view in views if _may_have_reason(view)}
    return _status(reader, views, rows, with_reason, reader.brief)


def brief_status(reader: StateReader, views: Sequence[RunView], rows: int | None) -> Status:
    """Describes the `rows` most urgent runs in full, and all others briefly."""
    return _status(reader, views, rows, (), reader.brief)


def reporter(reader: StateReader, progress: Progress | None) -> Callable[[Sequence[RunView]], None]:
    """Returns a function that gives `progress` a Status, with urgent and changed runs in full."""
    seen: dict[str, tuple[State, int]] = {}
    briefs: dict[str, tuple[object, RunStatus]] = {}

    def brief(store: str, view: RunView) -> RunStatus:
        """Describes a run anew only if it has changed, which few do between two readings."""
        facts = (store, view.run, view.plan.id, view.state, view.attempts, view.held)
        if view.run.id not in briefs or briefs[view.run.id][0] != facts:
            briefs[view.run.id] = facts, reader.brief(view)
        return briefs[view.run.id][1]

    def report(views: Sequence[RunView]) -> None:
        if progress:
            now = {view.run.id: (view.state, view.attempts) for view in views}
            changed = {id_ for id_, new in now.items() if seen.get(id_, new) != new}
            describe = partial(brief, reader.records.store.url)
            progress(_status(reader, views, _MOST_LIVE_ROWS, changed, describe))
            seen.update(now)

    return report


def _status(
    reader: StateReader,
    views: Sequence[RunView],
    rows: int | None,
    also: Container[str],
    brief: Callable[[RunView], RunStatus],
) -> Status:
    """Describes the `rows` most urgent runs, and those in `also`, in full, and the rest briefly."""
    urgent = {view.run.id for view in most_urgent(views, rows)}
    in_full = reader.details(v for v in views if v.run.id in urgent or v.run.id in also)
    known, records = {run.id: run for run in in_full}, reader.records
    with reader.pinned():
        runs = [known.get(view.run.id) or brief(view) for view in views]
    runs, remaining = with_estimates(runs, views)
    stage = views[-1].plan.settings.stage if views else None
    where = reader.name, records.project, records.store.url
    return Status(*where, runs, remaining=remaining, stage=stage)


def with_inventory(
    status: Status, reader: StateReader, views: Sequence[RunView], rows: int | None = None
) -> Status:
    """Adds warnings of missing files. With more runs than `rows`, it checks only the oldest."""
    if rows is not None and len(views) > rows:
        views = [view for view in views if view.settled][:1]
    inventories = reader.map(lambda view: take_inventory(reader, view), views)
    found = {view.run.id: each.warnings for view, each in zip(views, inventories, strict=True)}
    runs = [
        replace(run, warnings=[*run.warnings, *found[run.id]]) if found.get(run.id) else run
        for run in status.runs
    ]
    return replace(status, runs=runs)


def with_staleness(
    status: Status, reader: StateReader, views: Sequence[RunView], rows: int | None = None
) -> Status:
    """Marks the stale runs. With more runs than `rows`, it spares a bucket what reads it can."""
    is_brief = rows is not None and len(views) > rows
    staleness = Staleness(reader, {view.run.id: view for view in views}, is_brief=is_brief)
    try:
        found = {view.run.id: stale for view in views if (stale := staleness.of(view))}
    except (CloudrlError, OSError) as error:  # the runs' states are worth showing without it
        log.warning("It is not known whether the runs of '%s' are stale. %s", reader.name, error)
        return status
    runs = [replace(it, stale=found[it.id].cause) if it.id in found else it for it in status.runs]
    return replace(status, runs=runs, stale_remedies=[*{it.remedy: 0 for it in found.values()}])


def _may_have_reason(view: RunView) -> bool:
    settings = view.plan.settings
    if view.state == "pruned":
        return False  # it has one, but that is not worth showing
    if view.state == "succeeded":
        return bool(settings.stop or settings.checkpoints)
    return not (view.state == "running" and view.begun)
