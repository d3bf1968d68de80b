"""Compares a draft with the store, to find which runs must start. It changes nothing."""

import itertools
import json
import logging
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from cloudrl.control.planning.changes import changes
from cloudrl.control.planning.checkpoints import check_checkpoints
from cloudrl.control.planning.command_changes import command_changes
from cloudrl.control.planning.draft import Draft
from cloudrl.control.submission import Lane, Submission
from cloudrl.core.errors import Refused
from cloudrl.core.records import Run, Settings
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.spec.identity import with_other_id
from cloudrl.spec.stored_params import typed_params
from cloudrl.state.owners import current_owner, others_runs
from cloudrl.state.reader import StateReader
from cloudrl.state.removed_runs import RemovedRuns
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView

log = logging.getLogger(__name__)

_LONGEST_STEM = 75  # which leaves room in a name for a number

Choice = Literal["reuse", "reset"]
Ask = Callable[[str], Choice]


def choice_of(reuse: bool, reset: bool) -> Choice | None:
    if reuse and reset:
        raise Refused("--reuse keeps finished runs and --reset starts them over. Give only one.")
    return "reset" if reset else "reuse" if reuse else None


def plan(draft: Draft, image: str | None, choice: Choice | None, ask: Ask | None) -> Submission:
    """Plans the runs. `choice`, or else `ask`, decides about finished ones whose code changed."""
    project, settings = draft.request.project, replace(draft.settings, image=image)
    reader = StateReader(draft.records, project.root)
    views, owner = reader.read(), current_owner(project.root)
    if not settings.is_search and any(each.settings.is_search for each in reader.plans):
        raise Refused(f"'{draft.records.name}' is a search. Submit under another --name.")
    if views and not (draft.request.runs or settings.rounds):  # which keep their own lists of ids
        draft = replace(draft, runs=[_under_own_id(run, views) for run in draft.runs])
    asked = {run.id: run for run in draft.runs}
    known = [views[id_] for id_ in asked if id_ in views]

    def changed_since(runs: list[RunView]) -> str:
        made_with = {view.plan.id: view.plan.settings for view in runs}.values()
        found = changes(draft.records.store, made_with, settings, draft.archives)
        if not draft.request.shipped:  # RLlib's trainer gets arguments that change no training
            found += command_changes((view.run, asked[view.run.id]) for view in runs)
        return "; ".join(found)

    finished = [view for view in known if view.state == "succeeded"]
    held = [view for view in known if view.held]
    if choice is None and (changed := changed_since(finished)):
        choice = _choose(len(finished), others_runs(finished, owner), changed, ask, draft.records)
    if choice is None and (changed := changed_since(held)):
        log.warning("Runs that are queued or running go on without this change: %s.", changed)
    if choice != "reset" and any(_reads_more(settings, view.plan.settings) for view in finished):
        log.warning(
            "Finished runs were read without this --metrics-file or --metrics-pattern. --reset "
            "runs them again; `cloudrl pull` and `cloudrl import` read what they left."
        )
    if choice == "reset" and held:
        others = others_runs(held, owner)
        raise Refused(
            f"{len(held)} of these runs{f' ({others})' if others else ''} are still queued or "
            "running, so they cannot be reset. "
            f"Run `cloudrl cancel {draft.records.name}` first."
        )
    if choice == "reset":
        _check_not_driven(reader)
    if choice == "reset" and any(view.attempts for view in known):
        log.info("%s: after the reset, the earlier runs are %s", reader.name, reader.next_archive())
    starts = (_to_start(run, views.get(run.id), reset=choice == "reset") for run in draft.runs)
    to_start = list(filter(None, starts))
    check_checkpoints(to_start, settings, draft.records.store.region)
    lane = Lane(draft.records, owner, draft.queue, settings, asked=draft.runs, to_start=to_start)
    codes = {settings.code, *(view.plan.settings.code for view in finished)}
    reused = set(filter(None, codes)) if choice == "reuse" else set()
    archives = list(draft.archives.values())
    removed = RemovedRuns.read(draft.records)
    submission = Submission(project, reader, views, removed, [lane], archives, reused)
    name = f"'{draft.records.project}/{draft.records.name}'"
    if choice == "reset" and (others := others_runs(known, owner)):
        submission.ownership_warning = f"This archives {others} in {name}, and starts them over."
    elif all(view.plan.owner != owner for view in views.values()) and (
        others := others_runs(views.values(), owner)
    ):
        submission.ownership_warning = (
            f"This joins {name}, which has {others}. To keep apart, give --name or --project."
        )
    return submission


def _check_not_driven(reader: StateReader) -> None:
    """Refuses to reset the runs that a live search, or rounds, decide by."""
    requests = Requests.read(reader)
    if any(requests.markers[id_].policy != "sweep" for id_ in requests.live()):
        raise Refused(
            f"A command is still at work on '{reader.name}', so it cannot be reset. "
            f"Run `cloudrl cancel {reader.name}` first."
        )


def _under_own_id(run: Run, views: dict[str, RunView]) -> Run:
    """Returns a run under its stored id, keeping apart values such as `3.1` and `3.10`."""

    def is_stored(run: Run) -> bool:
        if not (view := views.get(run.id)) or view.run.command == run.command:
            return bool(view)
        both = typed_params(view.run, view.plan.settings), run.params
        return len({json.dumps(params, sort_keys=True) for params in both}) == 1

    if is_stored(run):
        return run
    other = with_other_id(run)
    return other if run.id in views or is_stored(other) else run


def _reads_more(now: Settings, before: Settings) -> bool:
    files, patterns = set(now.metrics_file), set(now.metrics_pattern)
    return not (files <= set(before.metrics_file) and patterns <= set(before.metrics_pattern))


def _choose(
    finished: int, others: str | None, changed: str, ask: Ask | None, records: ExperimentStore
) -> Choice:
    runs = "1 finished run was" if finished == 1 else f"{finished} finished runs were"
    problem = f"Since {runs} made, this has changed: {changed}."
    if others:
        problem += f" They include {others}; to keep apart, give --name or --project."
    new = _free_name(records)
    problem += (
        f" To compare before and after, add --name {new}, "
        f"then run `cloudrl report {records.name} {new}`."
    )
    if ask is None:
        raise Refused(
            f"{problem} Or add --reuse to keep them, or --reset to archive them and start over."
        )
    return ask(problem)


def _free_name(records: ExperimentStore) -> str:
    taken, stem = records.store.experiments(records.project), re.sub(r"-v\d+$", "", records.name)
    names = (f"{stem[:_LONGEST_STEM]}-v{number}" for number in itertools.count(2))
    return next(name for name in names if name not in taken)


def _to_start(run: Run, view: RunView | None, reset: bool) -> Run | None:
    if view is None:
        return run
    if reset and view.attempts:
        return replace(run, generation=view.run.generation + 1)
    return view.continued(run) if view.can_start else None
