"""Checks the training behind runs that start from another run's checkpoint."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cloudrl.analysis.background import Absent
from cloudrl.analysis.joining import has_same_script
from cloudrl.analysis.members import Member, unscored
from cloudrl.analysis.objections import IGNORED_SEED, has_copies, in_training
from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.traits import reported_traits
from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import CHECKPOINT_PATH
from cloudrl.state.parents import Parents
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView


def without_superseded(members: Sequence[Member]) -> list[Member]:
    """Drops the runs of one experiment that a later run has made again from the same parent."""
    newest: dict[object, tuple[int, int]] = {}
    latest: dict[str, Member] = {}
    # A study retires such runs itself, and may well ask for several from one parent.
    children = [(m, m.parent) for m in members if m.parent and not m.run.settings.stage]
    for member, parent in sorted(children, key=lambda c: (c[1].version, c[0].run.asked)):
        newest[parent.experiment, parent.id] = parent.version
        latest[_question(member)] = member
    # Another run may have taken its parent's place, with the same configuration and seed.
    asked = {_place(m): m.run.asked for m, _ in sorted(children, key=lambda c: c[0].run.asked)}

    def stands(member: Member) -> bool:
        if not (parent := member.parent) or member.run.settings.stage:
            return True
        is_old = member.run.trained_in and newest[parent.experiment, parent.id] != parent.version
        is_latest = latest[_question(member)] is member
        return not is_old and is_latest and asked[_place(member)] == member.run.asked

    return list(filter(stands, members))


def stand_in(experiment: str, absent: Absent) -> ScoredRun:
    """Returns the run that a stage lacks. It has failed if an ancestor has, or is yet to come."""
    run, state = absent.run, absent.status.state
    status = replace(absent.status, params=run.params)
    found = unscored(experiment, run, absent.settings, status)
    found = replace(found, trained_in=absent.experiment)
    if state == "succeeded":
        why = f"it has not been started from its run in '{absent.experiment}'"
        return replace(found, status=replace(status, state="pending"), left_out=why)
    why = f"its run in '{absent.experiment}' is {state.replace('_', ' ')}"
    failed = state in ("failed", "timed_out")
    return replace(found, experiment=absent.experiment, left_out=why, failed=failed)


def find_continued(members: Sequence[Member], parents: Parents) -> None:
    """Gives each run that may continue a training the run of that, and so on up the generations."""
    found: dict[StateReader, list[tuple[Member, RunView]]] = {}
    for member in members:
        settings, parent = member.run.settings, member.parent
        if parent and (settings.stage or settings.restore) and settings.continues is not False:
            try:
                reader, views = parents.runs_beside(parent)
            except CloudrlError:  # the run is stale then, which the report says
                continue
            view = views.get(parent.id)
            if view and (view.run.generation, view.attempts) == parent.version:
                before = unscored(reader.name, view.run, view.plan.settings, reader.brief(view))
                if settings.continues or has_same_script(member.run, before):
                    found.setdefault(reader, []).append((member, view))
    for reader, pairs in found.items():
        above, earlier = Parents(reader), []
        for (member, view), status in zip(pairs, reader.details(v for _, v in pairs), strict=True):
            ended = replace(status, state="succeeded")  # however it did, it left a checkpoint
            member.continued = Member.read(
                reader, view, ended, 0, above.of(view), member.inner_seeds
            )
            earlier.append(member.continued)
        find_continued(earlier, above)


def unevaluated(members: Sequence[Member], parents: Parents) -> Iterator[ScoredRun]:
    """Yields a run for each evaluated configuration's seeds that failed or are still in training.

    Otherwise only the seeds that survived, or finished first, would be compared.
    """
    by_command = [member for member in members if not member.run.settings.stage]
    for reader, views, group in _trainings(by_command, parents):
        evaluated = {view.run.id for view in group.values()}
        model, trained = next(iter(group.items()))
        for view in views.values():
            is_lost = view.state != "succeeded" and view.run.id not in evaluated
            if is_lost and not view.run.retired and _configuration(view) == _configuration(trained):
                why = f"its training in '{reader.name}' is {view.state.replace('_', ' ')}"
                failed = view.state in ("failed", "timed_out")
                lost = replace(model.run, experiment=reader.name, status=reader.brief(view))
                yield replace(lost, left_out=why, failed=failed)


def inherit_objections(members: Sequence[Member], parents: Parents) -> None:
    """Records in each evaluation whether the training of its agent ignored its seed."""
    for reader, _, group in _trainings(members, parents):
        trained = list(group.values())
        is_one_agent = _are_copies(reader, trained[:2]) and _are_copies(reader, trained)
        for member in group if is_one_agent else ():
            member.run = replace(member.run, inherited=in_training(IGNORED_SEED, member.run))


def _trainings(
    members: Sequence[Member], parents: Parents
) -> Iterator[tuple[StateReader, dict[str, RunView], dict[Member, RunView]]]:
    """Yields for each group of evaluations its training's reader, all runs, and each parent."""
    groups: dict[tuple[StateReader, str], dict[Member, RunView]] = {}
    all_views = {}
    for member in members:
        if member.parent and member.run.trained_in and not member.run.stale:
            reader, views = parents.runs_beside(member.parent)
            if view := views.get(member.parent.id):
                key = reader, json.dumps(member.run.traits, sort_keys=True)
                groups.setdefault(key, {})[member], all_views[reader] = view, views
    return ((reader, all_views[reader], group) for (reader, _), group in groups.items())


def _are_copies(reader: StateReader, views: Sequence[RunView]) -> bool:
    members = map(Member.read, [reader] * len(views), views, reader.details(views))
    runs = [member.with_points(name) for member in members for name in member.returns[:1]]
    return has_copies([run.points for run in runs if run.points is not None])


def _place(member: Member) -> str:
    assert member.parent
    run = member.run
    return json.dumps([member.parent.experiment, run.traits, run.status.seed], sort_keys=True)


def _configuration(view: RunView) -> object:
    return view.run.variant, view.run.role, reported_traits(view.run, view.plan.settings)


def _question(member: Member) -> str:
    """Returns a key for what a run does with its parent's checkpoint, whatever the version."""
    run, parent, settings = member.run, member.parent, member.run.settings
    assert parent
    asked = run.status.params.get(CHECKPOINT_PATH) if run.trained_in else run.traits
    given = [settings.command, settings.flag_style, run.env, settings.sources, settings.mounts]
    return json.dumps([parent.experiment, parent.id, run.status.seed, asked, given], sort_keys=True)
