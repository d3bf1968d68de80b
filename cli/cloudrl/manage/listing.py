"""Summarises each experiment for `cloudrl list`, with its cost and size if they are asked for."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cloudrl.control.cleanup import read_and_clear_up
from cloudrl.core.errors import Refused
from cloudrl.manage.deletion.ownership import list_files, written_by_cloudrl
from cloudrl.state.overviews import current_overview, overview_of
from cloudrl.state.reader import StateReader
from cloudrl.state.resets import ARCHIVE_MARK, archive_name
from cloudrl.state.spending import cost_by_plan
from cloudrl.state.status import Overview

log = logging.getLogger(__name__)


def overviews(readers: Iterable[StateReader], archived: bool) -> list[Overview]:
    """Sums up each experiment, or else each of their archives, with the latest submitted last."""
    found = []
    for reader in readers:
        views = read_and_clear_up(reader)
        if archived:
            for number, archive in reader.archives.items():
                overview = overview_of(reader, list(archive.values()))
                name = archive_name(reader.name, number)
                found.append(replace(overview, experiment=name, archives=[]))
        elif current := current_overview(reader, views):
            found.append(current)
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
            part = overview_of(reader, own, plans, [costs[p.id] for p in plans if p.id in costs])
            if (part.held or not running) and (part.billed or not spend):
                found.append(part)
    return sorted(found, key=lambda each: (each.owner or "", each.project, each.submitted))


def with_sizes(overviews: Sequence[Overview], readers: Sequence[StateReader]) -> list[Overview]:
    """Adds the size of each experiment. `readers` must be those that the overviews came from."""
    listed = {(o.store, o.project, o.experiment.partition(ARCHIVE_MARK)[0]) for o in overviews}
    sizes: dict[tuple[str, str, str], int] = {}
    for reader in readers:
        home = reader.records.store.url, reader.records.project
        if (*home, reader.name) in listed:
            sizes |= {(*home, name): size for name, size in _sizes(reader).items()}
    return [replace(o, size=sizes.get((o.store, o.project, o.experiment))) for o in overviews]


def _sizes(reader: StateReader) -> dict[str, int]:
    """Returns the bytes of the whole experiment, and of each archive's runs, by their names."""
    try:
        own = written_by_cloudrl(reader.records, list_files(reader.records), reader.plans)
    except PermissionError as error:
        log.warning(
            "The size of '%s' is unknown: you may not read %s.", reader.name, error.filename
        )
        return {}
    total = sum(file.size for each in own.values() for files in each.values() for file in files)
    return {reader.name: total} | {
        archive_name(reader.name, number): sum(
            file.size for view in views.values() for file in own["runs"].get(view.run.key, ())
        )
        for number, views in reader.archives.items()
    }
