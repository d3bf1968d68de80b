"""Works out what a submission would start, refusing what cannot work. Changes nothing."""

import logging
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Literal

from cloudrl.errors import Refused
from cloudrl.experiment import hydra, launchers
from cloudrl.experiment.expand import expand
from cloudrl.experiment.names import as_name, name_for
from cloudrl.experiment.project import FILE_NAME, Project
from cloudrl.experiment.request import Request
from cloudrl.experiment.smoke import as_smoke, one_for_each_configuration
from cloudrl.experiment.spec import BATCH, DOCKER, LOCAL, RAY, Experiment
from cloudrl.integrations.wandb.settings import with_wandb
from cloudrl.model.records import Run, Settings
from cloudrl.queues.registry import find_queue
from cloudrl.queues.secrets import secret_values
from cloudrl.state.ledger import Ledger
from cloudrl.state.locate import store_url
from cloudrl.state.run_view import RunView
from cloudrl.store.layout import ExperimentStore
from cloudrl.store.root import Store
from cloudrl.submit import checks
from cloudrl.submit.changes import changes
from cloudrl.submit.checkpoints import to_restore, with_stored_checkpoints
from cloudrl.submit.command_changes import command_changes
from cloudrl.submit.drive import Group, Submission
from cloudrl.submit.snapshot import snapshot, with_code

log = logging.getLogger(__name__)

_COPIED = {
    "command",
    "checkpoints",
    "restore",
    "image",
    "secrets",
    "timeout",
    "retries",
    "pack",
    "grace",
    "sync_every",
    "virtual_display",
}

Choice = Literal["reuse", "reset"]
Ask = Callable[[str], Choice]


def prepare(
    request: Request,
    *,
    build: bool = False,
    reuse: bool = False,
    reset: bool = False,
    smoke: bool = False,
    dry_run: bool = False,
    ask: Ask | None = None,
) -> Submission:
    """`ask` decides about finished runs whose code or command has changed."""
    if reuse and reset:
        raise Refused("--reuse keeps finished runs and --reset starts them over. Give only one.")
    choice: Choice | None = "reuse" if reuse else "reset" if reset else None
    project, experiment = request.project, request.experiment
    name = experiment.name or name_for(experiment.command)
    _explain_project_name(project, experiment.project, name)
    checkpoint = None if request.runs else to_restore(experiment, project, name)
    runs = request.runs or expand(experiment, checkpoint, request.default_seed)
    if smoke:  # it is of the code as it is now, so an earlier one never counts
        experiment, runs = as_smoke(experiment, name), one_for_each_configuration(runs)
        name, choice = str(experiment.name), "reset"
    queue, default_store = find_queue(experiment, project)
    url = store_url(experiment.store, project.root) if experiment.store else default_store
    if url is None or (queue.description["kind"] == BATCH and not url.startswith("s3://")):
        cause = f"cannot reach the folder {url}" if url else "need a bucket, and there is no stack"
        raise Refused(f"Jobs on '{experiment.queue}' {cause}. Give --store s3://BUCKET.")

    if experiment.queue == DOCKER and "://" in url:
        raise Refused("Containers here get no AWS credentials, so their --store must be a folder.")

    folder = f"{url}/{experiment.project}/{name}"
    if experiment.flag_style == "hydra" and hydra.needs_quotes(folder):
        runs = [replace(run, command=hydra.with_quoted_output(run.command)) for run in runs]

    code, inputs = snapshot(request)
    not_code = {os.path.relpath(file, project.root) for file in request.files}
    settings = replace(_settings(experiment), experiment_files=sorted(not_code))
    settings = with_code(settings, request, code, inputs)
    settings = with_wandb(settings, experiment, project.root, queue.description, request.uses_wandb)
    settings = queue.resolve(settings)
    if experiment.queue != RAY:  # whose nodes have their own
        secret_values(settings)
    if build:  # before an image is made in vain
        queue.check(settings, len(runs))
    checks.check_commands(runs, settings, code, project.root, here=experiment.queue == LOCAL)
    runs = [launchers.launched(experiment, run) for run in runs]
    checks.check_launcher(experiment, runs[0], settings, code, project.root, dry_run)
    if experiment.queue not in (LOCAL, RAY) and not (build and dry_run):  # a dry run builds nothing
        from cloudrl.submit.image import ImageChoice  # local runs never import Docker's SDK

        image = ImageChoice(project, queue.description, settings, experiment.image, build)
        settings = replace(settings, image=image.pinned())
    archives = {archive.id: archive for archive in (code, *inputs.values()) if archive}

    store = Store(url)
    ledger = Ledger(ExperimentStore(store, experiment.project, name), project.root, dry_run)
    views = ledger.read()
    known = [views[run.id] for run in runs if run.id in views]
    asked = {run.id: run for run in runs}

    def changed_since(runs: list[RunView]) -> str:
        made_with = {view.plan.id: view.plan.settings for view in runs}
        found = changes(store, made_with.values(), settings, archives, not_code)
        if not request.shipped:  # RLlib's trainer gets arguments that change no training
            found += command_changes((each.run, asked[each.run.id]) for each in runs)
        return "; ".join(found)

    finished = [view for view in known if view.state == "succeeded"]
    if choice is None and (changed := changed_since(finished)):
        choice = _choose(len(finished), changed, ask)
    if choice is None and (changed := changed_since([each for each in known if each.held])):
        log.warning("Runs that are queued or running go on without this change: %s.", changed)
    if choice == "reset":
        _refuse_if_held(name, known)
    to_start = [
        start
        for run in runs
        if (start := _to_start(run, views.get(run.id), reset=choice == "reset"))
    ]
    to_start = with_stored_checkpoints(to_start, experiment, archives)
    group = Group.checked(queue, settings, asked=runs, to_start=to_start)
    submission = Submission(project, ledger, [group], list(archives.values()), experiment.max_cost)
    if choice == "reuse" and finished:
        codes = {settings.code, *(view.plan.settings.code for view in finished)}
        submission.reused = set(filter(None, codes))
    return submission


def _explain_project_name(project: Project, chosen: str, experiment: str) -> None:
    """Say, until the first submission from a renamed or copied folder, whose runs it takes up."""
    default = project.default_name
    is_inherited = chosen == default.of(experiment) != as_name(project.root.name)
    if is_inherited and default.folder != str(project.root) and not project.setting("project"):
        log.warning(
            "This folder's runs were submitted as the project '%s', so it keeps that name. "
            "If it is now another project, give --project, or `project:` in %s.",
            *(chosen, FILE_NAME),
        )


def _settings(experiment: Experiment) -> Settings:
    return Settings(
        env=launchers.variables(experiment) | experiment.env,
        axes=list(experiment.grid),
        stop=[asdict(rule) for rule in experiment.stop_rules],
        **experiment.resources.amounts,
        **experiment.model_dump(include=_COPIED),
    )


def _choose(finished: int, changed: str, ask: Ask | None) -> Choice:
    runs = "1 finished run was" if finished == 1 else f"{finished} finished runs were"
    news = f"Since {runs} made, this has changed: {changed}."
    if ask is None:
        raise Refused(
            f"{news} Add --reuse to keep them, or --reset to archive them and start over."
        )
    return ask(news)


def _refuse_if_held(name: str, views: list[RunView]) -> None:
    held = sum(view.held for view in views)
    if held:
        raise Refused(
            f"{held} of these runs are still queued or running, so they cannot be reset. "
            f"Run `cloudrl cancel {name}` first."
        )


def _to_start(run: Run, view: RunView | None, reset: bool) -> Run | None:
    if view is None:
        return run
    if reset and view.attempts:
        return replace(run, generation=view.run.generation + 1)
    return view.continued(run) if view.can_start else None
