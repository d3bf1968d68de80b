"""Finds the checkpoints that runs start from, for `evaluate` and for `--restore`."""

import logging
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cloudrl.analysis.traits import (
    RESETS,
    TASK_KEYS,
    differing,
    is_usual_task_key,
    reported_traits,
    traits,
)
from cloudrl.compute.queues.base import Queue
from cloudrl.compute.queues.registry import full_spec
from cloudrl.control.planning import checks
from cloudrl.control.planning.checkpoint_choice import (
    ALL,
    BEST,
    Chosen,
    NoCheckpoint,
    checkpoints_of,
    distinction,
)
from cloudrl.control.planning.companions import of_path, of_run
from cloudrl.control.planning.outputs import Outputs
from cloudrl.core.aws import RegionChoice
from cloudrl.core.errors import Refused
from cloudrl.core.metrics.objective import Objective
from cloudrl.core.outside_paths import working_path
from cloudrl.core.records import CHECKPOINT_PATH, Parent, Run, Settings
from cloudrl.spec.expand import CHECKPOINT, Checkpoint
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.flags import fill_command
from cloudrl.spec.identity import identity, run_id
from cloudrl.spec.keys import Scope
from cloudrl.spec.labels import title
from cloudrl.spec.load import load_experiment
from cloudrl.spec.project import Project
from cloudrl.spec.request import Request
from cloudrl.spec.selectors import select
from cloudrl.spec.snapshot.archive import snapshot_input
from cloudrl.spec.values import from_python
from cloudrl.state.locate import Locator
from cloudrl.state.parents import Parents
from cloudrl.state.reader import StateReader
from cloudrl.state.recent import store_url
from cloudrl.state.run_view import RunView
from cloudrl.state.studies import selected

log = logging.getLogger(__name__)


def evaluation(
    reader: StateReader,
    names: Sequence[str],
    flags: Mapping[str, Any],
    path: str | None = None,
    scored_by: Objective | None = None,
) -> Request:
    """Requests an evaluation run for each finished run, with that run's seed and parameters.

    `scored_by` is what a report of the trained runs would use.
    """
    project, trained = Project.around(Path.cwd()), reader.records.name
    named = {"name": flags.get("name") or f"{trained}-eval", "project": reader.records.project}
    if named["name"] == trained:
        raise Refused("An evaluation is an experiment of its own. Give it another --name.")
    if not flags.get("command"):
        raise Refused(
            "Give the command that evaluates a checkpoint: "
            f"cloudrl evaluate {reader.name} -- python evaluate.py {{checkpoint}}"
        )
    experiment = load_experiment(
        full_spec(), project, project.file, {**flags, **named}, Scope.SCRIPT
    )

    views = {id_: view for id_, view in reader.read().items() if not view.run.retired}
    if views and not flags.get("queue") and "queue" not in experiment.model_fields_set:
        last = [*views.values()][-1].plan
        experiment = _on_queue_of(experiment, reader.queue(last), last.settings.image, flags)
    keys = differing([traits(each.run, each.plan.settings) for each in views.values()])
    chosen = [views[run.id] for run in select([s.run for s in views.values()], names)]
    if not names:
        chosen = _standing(reader, chosen)
    runs = []
    for view, status in zip(chosen, reader.details(chosen), strict=True):
        name = title(status, keys)
        if not (status.state == "succeeded" or (names and not view.held)):
            log.warning("%s is %s, so it is not evaluated.", name, status.state)
            continue
        outputs = Outputs(reader.records, view.run, status)
        try:  # an output may itself be called `best`
            taken = [Chosen(path, None)] if path and outputs.has(path) else []
            taken = taken or checkpoints_of(outputs, path or BEST)
        except NoCheckpoint as error:
            log.warning("%s %s, so it is not evaluated.", name, str(error).rstrip("."))
            continue
        except Refused as error:
            raise Refused(f"--checkpoint: the run {name} {error}") from error
        for each in taken:
            # Other models of the same run must not pass for more seeds.
            apart = distinction(each) if path == ALL else {CHECKPOINT_PATH: path} if path else {}
            apart |= {"archive": reader.name} if reader.archive else {}
            runs.append(_evaluating(experiment, reader, view, outputs, each.path, keys, apart))
    if not runs:
        raise Refused(
            f"No finished run of '{reader.name}' has an output that fits {path}. Give --checkpoint "
            f"a glob from the top of a run's folder; `cloudrl pull {reader.name}` shows the files."
            if path
            else f"No finished run of '{reader.name}' has a checkpoint. Name one among each run's "
            "outputs with --checkpoint GLOB, or train with `checkpoints: {glob: ...}`."
        )
    stated = (Objective(*each) for view in chosen for each in view.plan.settings.objectives)
    objectives = dict.fromkeys(filter(None, [scored_by, *stated]))
    # A report looks for its settings in the file that the training came from.
    files = {name: 0 for view in chosen for name in view.plan.settings.experiment_files}
    paths = tuple(str(project.root / name) for name in files if (project.root / name).is_file())
    return Request(project, experiment, runs, paths, objectives=tuple(objectives))


def _on_queue_of(
    experiment: Experiment, trained_on: Queue, image: str | None, flags: Mapping[str, Any]
) -> Experiment:
    """Sends an evaluation where its training went, if this machine is not for running things."""
    if not trained_on.takes_evaluations:
        return experiment
    keys: dict[str, Any] = {"queue": trained_on.name, "image": experiment.image or image}
    for key in trained_on.Options.model_fields.keys() & trained_on.description.keys():
        before = trained_on.description[key]
        if not flags.get(key):
            keys[key] = before
        elif isinstance(before, dict):
            keys[key] = before | getattr(experiment, key)
    log.info(
        "The evaluation goes to '%s', as its training did. --queue changes that.", keys["queue"]
    )
    return experiment.model_copy(update=keys)


def _evaluating(
    experiment: Experiment,
    reader: StateReader,
    view: RunView,
    outputs: Outputs,
    path: str,
    keys: list[str],
    apart: dict[str, Any],
) -> Run:
    """Makes the run that evaluates one checkpoint. `keys` are the traits that training varied."""
    trained, settings, parent = view.run, view.plan.settings, _parent(reader, view)
    own = traits(trained, settings)
    params = {key: own[key] for key in (*keys, *TASK_KEYS) if key in own} | trained.params | apart
    hashed = params | ({RESETS: parent.generation} if parent.generation else {})
    id_ = run_id(identity(experiment, hashed, trained.seed, checkpoint=parent.origin(path)))
    known = own | reported_traits(trained, settings)
    params = {key: value for key, value in known.items() if is_usual_task_key(key)} | params
    known |= {"seed": trained.seed, CHECKPOINT: working_path(path)}
    values = {key: from_python(value) for key, value in known.items()}
    command, _ = fill_command(experiment.command, values, experiment.flag_style)
    start, *companions = map(list, of_run(outputs, path))
    run = Run(id_, trained.seed, params, command, checkpoint=start, companions=companions)
    base = _base_params(view, params)
    return replace(run, variant=trained.variant, base_params=base, parent=asdict(parent))


def _standing(reader: StateReader, views: list[RunView]) -> list[RunView]:
    """Selects the runs to evaluate: not a search's tuning runs, nor any that are out of date."""
    parents, why = Parents(reader), "did the search's choosing"
    if not (kept := [view for view in views if view.run.role == "confirming"]):
        kept = [v for v in views if not ((parent := parents.of(v)) and parents.replaced(parent))]
        why = "started from a checkpoint that has been replaced"
    if 0 < len(kept) < len(views):
        log.warning("%d runs are not evaluated, as they %s.", len(views) - len(kept), why)
    return kept or views


def _parent(reader: StateReader, view: RunView) -> Parent:
    run = view.run
    return Parent(reader.name, run.id, run.generation, view.attempts, reader.records.store.url)


def _base_params(trained: RunView, params: dict[str, Any]) -> dict[str, Any] | None:
    """Returns an evaluation's parameters as they were before its training's overrides."""
    run, base = trained.run, trained.run.base_params
    if base is None:
        return None
    before = traits(replace(run, params=base), trained.plan.settings)
    kept = (key for key in params if key in before or key not in run.params)
    return {key: before[key] if key in run.params else params[key] for key in kept}


def to_restore(experiment: Experiment, project: Project, name: str) -> Checkpoint | None:
    """Finds what --restore names. A run's best keeps its path, and any other goes at the top."""
    text = experiment.restore
    if text is None:
        return None
    if text.startswith("s3://"):
        url = text.rstrip("/")
        return Checkpoint(posixpath.basename(url), url, url)
    if not (found := _restored_run(experiment, project, name)):
        path = project.root / os.path.expanduser(text)
        base = os.path.basename(os.path.abspath(path))
        return Checkpoint(base, str(path), snapshot_input(base, path).id, of_path(str(path)))
    reader, view = found
    (status,) = reader.details([view])
    if not status.checkpoints or view.held:
        raise Refused(f"--restore: the run {text} has no finished checkpoint. Give a path.")
    outputs = Outputs(reader.records, view.run, status)
    ((best, _),) = checkpoints_of(outputs, BEST)
    (_, source), *companions = of_run(outputs, best)
    return Checkpoint(best, source, f"{view.run.key}/{status.attempts}/{best}", tuple(companions))


def restored_parent(experiment: Experiment, project: Project, name: str) -> Parent | None:
    found = _restored_run(experiment, project, name)
    return _parent(*found) if found else None


def _restored_run(
    experiment: Experiment, project: Project, name: str
) -> tuple[StateReader, RunView] | None:
    """Finds the run that --restore names, unless that is a path or a URL."""
    text = experiment.restore
    if not text or text.startswith("s3://") or (project.root / os.path.expanduser(text)).exists():
        return None
    store = experiment.store and store_url(experiment.store, project.root)
    locator = Locator(store, experiment.stack, region_key=experiment.region)
    other, colon, run = text.partition(":")
    try:
        reader = locator.open_runs(other if colon else name)
        views = reader.read()
        chosen = selected({reader: views}, [run if colon else text], [])[reader]
        found = [each.run for each in chosen.values()]
    except Refused as error:
        raise Refused(f"--restore: '{text}' is neither a path nor a run. {error}") from error
    # Runs that were themselves restored share their seeds with the one meant.
    found = [each for each in found if not each.checkpoint] or found
    if len(found) > 1:
        raise Refused(f"--restore: '{text}' fits {len(found)} runs. Name one by its id.")
    return reader, views[found[0].id]


def check_checkpoints(runs: list[Run], settings: Settings, region: RegionChoice) -> None:
    """Refuses runs whose checkpoint is not there, or could not be given to them."""
    files = (file for run in runs for file in run.checkpoint_files)
    for name, source in dict.fromkeys(map(tuple, files)):
        if not settings.code:
            raise Refused("A checkpoint appears beside the code, so it cannot go with --no-code.")
        for mount in filter(Path(name).is_relative_to, settings.mounts):
            raise Refused(f"The checkpoint {name} would lie in the mount '{mount}'. Rename that.")
        if source.startswith("s3://"):
            checks.check_s3_input(name, source, region)
        elif not os.path.exists(source):
            raise Refused(f"There is no checkpoint at {source}. Check its path.")
