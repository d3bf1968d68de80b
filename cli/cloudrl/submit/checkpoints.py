"""Finds the checkpoints that runs start from, for `evaluate` and for `--restore`."""

import hashlib
import logging
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from cloudrl.analysis.traits import TASK_KEYS, differing, reported_traits, traits
from cloudrl.errors import Refused
from cloudrl.experiment.expand import CHECKPOINT, Checkpoint
from cloudrl.experiment.identity import identity, run_id
from cloudrl.experiment.labels import select, title
from cloudrl.experiment.load import load_experiment
from cloudrl.experiment.placeholders import fill_command
from cloudrl.experiment.project import Project
from cloudrl.experiment.request import Request
from cloudrl.experiment.spec import DOCKER, Experiment
from cloudrl.experiment.values import from_python
from cloudrl.model.records import Run
from cloudrl.snapshot.archive import Archive, snapshot_input
from cloudrl.state.ledger import Ledger
from cloudrl.state.locate import Locator, store_url
from cloudrl.state.status import RunStatus
from cloudrl.store.inputs import download
from cloudrl.store.paths import remove, scratch_folder
from cloudrl.submit import checks
from cloudrl.submit.companions import of_path, of_run

log = logging.getLogger(__name__)

# What the project's file says of its training runs, which an evaluation must not inherit.
_OF_TRAINING = (
    *("name", "params", "grid", "samples", "seeds", "seed_start", "seed_step"),
    *("stop", "stop_window", "checkpoints", "restore"),
)


def evaluation(
    ledger: Ledger, names: Sequence[str], flags: Mapping[str, Any], path: str | None = None
) -> Request:
    """A run for each finished one, with its seed and what set it apart. Nothing is appended."""
    project, trained = Project.around(Path.cwd()), ledger.records.name
    named = {"name": flags.get("name") or f"{trained}-eval", "project": ledger.records.project}
    if named["name"] == trained:
        raise Refused("An evaluation is an experiment of its own. Give it another --name.")
    no_command = (
        "Give a command that names the checkpoint: "
        f"cloudrl evaluate {trained} -- python evaluate.py {{checkpoint}}"
    )
    if not flags.get("command"):
        raise Refused(no_command)
    experiment = load_experiment(project, project.file, {**flags, **named}, without=_OF_TRAINING)
    if not any("{checkpoint}" in word for word in experiment.command):
        raise Refused(no_command)

    views = ledger.read()
    all_traits = {id_: traits(each.run, each.plan.settings) for id_, each in views.items()}
    keys = differing(list(all_traits.values()))
    chosen = [views[run.id] for run in select([s.run for s in views.values()], names)]
    runs = []
    for view, status in zip(chosen, ledger.details(chosen), strict=True):
        best = path or _best(status)
        if best is None or not (status.state == "succeeded" or (names and not view.held)):
            why = "has no checkpoint" if status.state == "succeeded" else f"is {status.state}"
            log.warning("%s %s, so it is not evaluated.", title(status, keys), why)
            continue
        own = all_traits[status.id]
        params = {key: own[key] for key in (*keys, *TASK_KEYS) if key in own} | status.params
        # Other models of the same run must not pass for more seeds.
        others = {"checkpoint-path": path, "resets": view.run.generation}
        params |= {key: value for key, value in others.items() if value}
        origin = f"{trained}/{view.run.key}/{view.attempts}/{best}"
        id_ = run_id(identity(experiment, params, status.seed, checkpoint=origin))
        known = own | reported_traits(view.run, view.plan.settings)
        known |= {"seed": status.seed, CHECKPOINT: best}
        values = {key: from_python(value) for key, value in known.items()}
        command, _ = fill_command(experiment.command, values, experiment.flag_style)
        start, *companions = map(list, of_run(ledger.records, view.run, status, best))
        runs.append(Run(id_, status.seed, params, command, checkpoint=start, companions=companions))
    if not runs:
        raise Refused(
            f"No finished run of '{trained}' has a checkpoint. Name one among each run's outputs "
            "with --checkpoint PATH, or train with `checkpoints: {glob: ...}`."
        )
    return Request(project, experiment, runs)


def to_restore(experiment: Experiment, project: Project, name: str) -> Checkpoint | None:
    """A run's best keeps its path in the new run's folder. Any other goes at the top."""
    text = experiment.restore
    if text is None:
        return None
    if text.startswith("s3://"):
        url = text.rstrip("/")
        return Checkpoint(posixpath.basename(url), url, url)
    path = project.root / os.path.expanduser(text)
    if path.exists():
        base = os.path.basename(os.path.abspath(path))
        return Checkpoint(base, str(path), snapshot_input(base, path).id, of_path(str(path)))
    locator = Locator(
        experiment.store and store_url(experiment.store, project.root), experiment.stack
    )
    other, colon, run = text.partition(":")
    try:
        ledger = locator.ledger(other if colon else name, read_only=True)
        views = ledger.read()
        found = select([each.run for each in views.values()], [run if colon else text])
    except Refused as error:
        raise Refused(f"--restore: '{text}' is neither a path nor a run. {error}") from error
    # Runs that were themselves restored share their seeds with the one meant.
    found = [each for each in found if not each.checkpoint] or found
    if len(found) > 1:
        raise Refused(f"--restore: '{text}' fits {len(found)} runs. Name one by its id.")
    (status,) = ledger.details([views[found[0].id]])
    best = _best(status)
    if best is None or views[status.id].held:
        raise Refused(f"--restore: the run {text} has no finished checkpoint. Give a path.")
    (_, source), *companions = of_run(ledger.records, found[0], status, best)
    return Checkpoint(best, source, f"{found[0].key}/{status.attempts}/{best}", tuple(companions))


def with_stored_checkpoints(
    runs: list[Run], experiment: Experiment, archives: dict[str, Archive]
) -> list[Run]:
    """Adds the checkpoints that a runner could not reach to `archives`."""

    @cache
    def stored(name: str, source: str) -> list[str]:
        if not experiment.code:
            raise Refused("A checkpoint appears beside the code, so it cannot go with --no-code.")
        if source.startswith("s3://"):
            checks.check_s3_input(name, source)
            if experiment.queue != DOCKER:
                return [name, source]
            folder = (
                scratch_folder() / f"fetched-{hashlib.sha256(source.encode()).hexdigest()[:16]}"
            )
            remove(folder)
            download(name, source, folder)
            source = str(folder / name)
        if not os.path.exists(source):
            raise Refused(f"There is no checkpoint at {source}. Check its path.")
        archive = snapshot_input(name, Path(source))
        archives[archive.id] = archive
        return [name, archive.id]

    @cache
    def beside(source: str) -> tuple[tuple[str, str], ...]:
        """A URL that the user gave is looked at only once a run needs it."""
        is_given = source.startswith("s3://") and source == (experiment.restore or "").rstrip("/")
        return of_path(source) if is_given else ()

    def with_stored(run: Run) -> Run:
        if not run.checkpoint:
            return run
        checkpoint = stored(*run.checkpoint)
        companions = [stored(*each) for each in run.companions or beside(run.checkpoint[1])]
        return replace(run, checkpoint=checkpoint, companions=companions)

    return [with_stored(run) for run in runs]


def _best(status: RunStatus) -> str | None:
    return status.checkpoints[0]["path"] if status.checkpoints else None
