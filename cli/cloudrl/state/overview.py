"""One line's worth about each experiment."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from cloudrl.core.errors import Refused
from cloudrl.core.records import Plan
from cloudrl.state.cleanup import read_and_clear_up
from cloudrl.state.cost import added
from cloudrl.state.reader import StateReader
from cloudrl.state.resets import archive_name
from cloudrl.state.run_view import RunView
from cloudrl.state.spending import cost_by_plan
from cloudrl.state.status import Overview

log = logging.getLogger(__name__)


def overviews(readers: Iterable[StateReader]) -> list[Overview]:
    """Sums up each experiment, with the latest last."""
    found = []
    for reader in readers:
        if views := list(read_and_clear_up(reader).values()):
            found.append(_overview(reader, [view.plan for view in views], views, []))
    return sorted(found, key=lambda overview: overview.submitted)


def archive_overviews(readers: Iterable[StateReader]) -> list[Overview]:
    """Sums up the runs that each reset set aside, with those submitted latest last."""
    found = []
    for reader in readers:
        read_and_clear_up(reader)
        for number, archive in reader.archives.items():
            views = list(archive.values())
            overview = _overview(reader, [view.plan for view in views], views, [])
            name = archive_name(reader.name, number)
            found.append(replace(overview, experiment=name, archives=[]))
    return sorted(found, key=lambda overview: overview.submitted)


def overviews_by_owner(
    readers: Iterable[StateReader], running: bool, spend: bool
) -> list[Overview]:
    """Sums up each person's part in each experiment: those with live runs, a cost, or both."""
    found = []
    for reader in readers:
        try:
            if running and not reader.is_open():
                continue
            views = list(read_and_clear_up(reader).values())
        except Refused as error:  # one person's unknown queue must not hide everyone's runs
            log.warning("%s/%s is left out. %s", reader.records.project, reader.records.name, error)
            continue
        costs = cost_by_plan(reader, views) if spend else {}
        for owner in {plan.owner: 0 for plan in reader.plans}:
            plans = [plan for plan in reader.plans if plan.owner == owner]
            own = [view for view in views if view.plan.owner == owner]
            part = _overview(reader, plans, own, [costs[p.id] for p in plans if p.id in costs])
            if (part.held or not running) and (part.billed or not spend):
                found.append(part)
    return sorted(found, key=lambda each: (each.owner or "", each.project, each.submitted))


def _overview(
    reader: StateReader, plans: list[Plan], views: list[RunView], costs: list[list[float] | None]
) -> Overview:
    records, latest = reader.records, max(plans, key=lambda plan: plan.created)
    return Overview(
        experiment=records.name,
        project=records.project,
        store=records.store.url,
        queue=latest.queue["name"],
        submitted=latest.created,
        states=dict(Counter(view.state for view in views)),
        owner=", ".join({plan.owner: 0 for plan in plans if plan.owner}) or None,
        held=sum(view.held for view in views),
        spent=added(costs),
        billed=bool(costs),
        archives=[archive_name(reader.name, number) for number in sorted(reader.archives)],
    )
