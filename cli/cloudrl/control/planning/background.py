"""Reads what lies behind an experiment's runs, for its report: searches, and earlier stages."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from cloudrl.analysis.background import Absent, Background, Search
from cloudrl.analysis.remark import Remark
from cloudrl.analysis.search_axes import SearchAxis
from cloudrl.control.planning.checkpoint_choice import ALL, BEST, DISTINCTIONS, LATEST
from cloudrl.control.planning.children import Children
from cloudrl.control.policies.search.stored_result import search_summary
from cloudrl.control.policies.study import StageOptions
from cloudrl.core.group_by import group_by
from cloudrl.core.records import CHECKPOINT_PATH, Run, Settings, decode
from cloudrl.spec.expand import AT_CHECKPOINT
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.spec.stored import from_data
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status
from cloudrl.state.studies import Stages, sibling
from cloudrl.state.tuning import SearchSummary

Views = Mapping[str, RunView]


def read_background(reader: StateReader, views: Views) -> Background:
    if data := search_summary(reader, views):
        search = _search(reader, views, data) if data["trials"] else None
        notes = [*map(Remark, data["notes"][:1]), *data["notes"][1:]]  # the first says how it ranks
        return Background([_as_part(search, reader)], notes=notes) if search else Background()
    found = _of_stage(reader, views)
    return replace(found, absent=list(_in_each_group(found.absent, _current(views))))


def asked_settings(reader: StateReader) -> Settings | None:
    """Returns the settings of a stage's latest request, which it has before it has any run."""
    requests = Requests.read(reader)
    records = map(requests.record, requests.latest("stage", "search"))
    return next((each.lanes[0].settings for each in records if each and each.lanes), None)


def _of_stage(reader: StateReader, views: Views) -> Background:
    if not (stored := Requests.read(reader).options("stage")):
        return Background()
    options = decode(StageOptions, stored)
    if not options.checkpoint:
        return _with_searches(reader, options.searches)
    above = sibling(reader, options.sources[0])
    parents = above.read()
    earlier, ours, theirs = _of_stage(above, parents), asked_settings(reader), asked_settings(above)
    if not (ours and theirs):
        return replace(earlier, absent=[])
    experiment, keys = from_data(options.experiment), options.parents_keys
    children = Children(experiment, options.checkpoint, above, theirs.command, keys)
    absent = [
        Absent(run, ours, above.name, above.brief(parent))
        for parent, run in _lacking(children, _current(parents), _current(views))
    ]
    for each in earlier.absent:
        absent += (replace(each, run=run, settings=ours) for run in children.expected(each.run))
    # Without a rule that scores them, the best is only the last.
    is_known = options.checkpoint in (LATEST, ALL) or (
        options.checkpoint == BEST and theirs.checkpoints
    )
    return replace(earlier, absent=absent, checkpoint=options.checkpoint if is_known else None)


def _current(views: Views) -> list[RunView]:
    return [view for view in views.values() if not view.run.retired]


def _lacking(
    children: Children, parents: Iterable[RunView], stored: Iterable[RunView]
) -> Iterator[tuple[RunView, Run]]:
    """Yields a stand-in for each child that a parent should have, and does not."""
    by_parent = group_by((view.run for view in stored), lambda run: (run.parent or {}).get("id"))
    usual: dict[str, int] = {}
    for parent in parents:
        own, key = set(map(_kind, by_parent.get(parent.run.id, []))), parent.run.configuration
        if key not in usual or len(own) < usual[key]:
            expected = children.expected(parent.run)
            usual[key] = len(expected)
            if len(own) < len(expected):
                yield from ((parent, run) for run in expected if _kind(run) not in own)


def _kind(run: Run) -> str:
    """Returns a run's configuration, whichever of its parent's checkpoints it has."""
    params = {key: value for key, value in run.params.items() if key not in DISTINCTIONS}
    return replace(run, params=params).configuration


def _in_each_group(absent: list[Absent], stored: list[RunView]) -> Iterator[Absent]:
    """Counts a lost parent of `checkpoint: all` at each checkpoint that its siblings have."""
    siblings = group_by((view.run for view in stored), _kind) if absent else {}
    for each in absent:
        if each.run.params.get(CHECKPOINT_PATH) != AT_CHECKPOINT:
            yield each
            continue
        for run in {it.configuration: it for it in siblings.get(_kind(each.run), [])}.values():
            yield replace(each, run=replace(run, id=each.run.id, seed=each.run.seed))
        if _kind(each.run) not in siblings:
            yield each


def _with_searches(reader: StateReader, searched: Iterable[dict[str, Any]]) -> Background:
    searches, notes = [], []
    for each in searched:
        source = sibling(reader, each["experiment"])
        views = source.read()
        data = search_summary(source, views)
        search = _search(source, views, data) if data else None
        if search and search.pick is not None:
            searches.append(replace(search, variant=each["variant"], task=each["task"]))
        else:
            who = " on ".join(filter(None, [each["variant"], *each["task"].values()]))
            notes.append(
                f"The search{f' for {who}' if who else ''} has made no pick, so the runs that need "
                f"one are missing. `cloudrl status {source.name}` says why."
            )
    return Background(searches, notes=notes)


def _search(reader: StateReader, views: Views, data: dict[str, Any]) -> Search | None:
    requests, summary, records = Requests.read(reader), decode(SearchSummary, data), reader.records
    if not (options := requests.options("search")):
        return None
    status = Status(records.name, records.project, records.store.url, [])
    request = next(map(requests.status, requests.latest("search")), None)
    experiment, task_keys = from_data(options["experiment"]), options["task_keys"]
    axes = [
        SearchAxis.declared(k, axis) for k, axis in experiment.grid.items() if k not in task_keys
    ]
    runs = [it.run for it in views.values() if it.run.role == "tuning" and it.attempts]
    return Search(
        experiment=reader.name,
        variant=None,
        task={},
        axes=axes,
        fixed={key: value.text for key, value in experiment.params.items()},
        seeds=sorted({run.seed for run in runs if run.seed is not None}),
        pick=summary.picked,
        trials=summary.ranked_trials,
        has_best_trial=summary.has_best_trial,
        tuning=summary.tuning(status, request),
        settings=ReportSettings(**options["scoring"]),
        scores=summary.scores,
        scales=summary.scales,
    )


def _as_part(search: Search, reader: StateReader) -> Search:
    """Adds the variant and the task that a study's search is for, which only the study records."""
    words = reader.name.split(".") if reader.plans[-1].settings.stage else []
    studies = (Stages.read(sibling(reader, ".".join(words[:n]))) for n in range(1, len(words)))
    parts = (part for stages in filter(None, studies) for part in stages.parts)
    part = next((it for it in parts if it.experiment == reader.name), None)
    return replace(search, variant=part.variant, task=part.task) if part else search
