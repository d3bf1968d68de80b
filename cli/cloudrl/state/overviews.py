"""Sums up experiments and studies, for `cloudrl list` and the live page's list."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cloudrl.core.records import Plan
from cloudrl.state.cost import added
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.resets import archive_name
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Overview
from cloudrl.state.studies import Stages
from cloudrl.state.tuning import own_runs


def current_overview(reader: StateReader, read: Mapping[str, RunView]) -> Overview | None:
    """Sums up a reading of an experiment. One that has no runs, planned or asked for, has none."""
    views = own_runs(list(read.values()), {})
    views = views or list(Requests.read(reader).with_unplanned({}).values())
    return overview_of(reader, views) if views else None


def overview_of(
    reader: StateReader,
    views: list[RunView],
    plans: Sequence[Plan] = (),
    costs: Sequence[list[float] | None] = (),
) -> Overview:
    plans = plans or [view.plan for view in views]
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


def stages_if_study(reader: StateReader) -> Stages | None:
    """Returns the stages of what has been read, if that is a study, which has no plans."""
    return None if reader.plans else Stages.read(reader)


def by_study(overviews: Iterable[Overview], studies: Iterable[Stages]) -> list[Overview]:
    """Puts one entry for each study in the place of those of its parts, with the latest last."""
    known = {(each.store, each.project, each.experiment): each for each in overviews}
    entries = dict(known)
    for stages in studies:
        records, name = stages.reader.records, stages.reader.name
        home = records.store.url, records.project
        keys = [key for part in stages.parts if (key := (*home, part.experiment)) in known]
        if parts := [known[key] for key in keys]:
            entries = {key: each for key, each in entries.items() if key not in keys}
            entries[(*home, name)] = replace(_together(parts), experiment=name, stages=stages.names)
    return sorted(entries.values(), key=lambda overview: overview.submitted)


def _together(parts: Sequence[Overview]) -> Overview:
    owners = {owner: 0 for part in parts if part.owner for owner in part.owner.split(", ")}
    sizes = [part.size for part in parts if part.size is not None]
    return replace(
        max(parts, key=lambda part: part.submitted),
        queue=", ".join({part.queue: 0 for part in parts}),
        states=dict(sum((Counter(part.states) for part in parts), Counter())),
        owner=", ".join(owners) or None,
        held=sum(part.held for part in parts),
        size=sum(sizes) if len(sizes) == len(parts) else None,
        archives=[name for part in parts for name in part.archives],
    )
