"""The files that a submission takes with it: code, inputs and checkpoints."""

import hashlib
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from cloudrl.errors import Refused
from cloudrl.experiment.request import Request
from cloudrl.experiment.spec import DOCKER, Experiment
from cloudrl.operations import checks
from cloudrl.operations.own_files import written
from cloudrl.runner.workspace import download
from cloudrl.snapshot.archive import Archive, index_files, snapshot_code, snapshot_input
from cloudrl.store.paths import remove, scratch_folder
from cloudrl.store.records import Run


def snapshot(request: Request) -> tuple[Archive | None, dict[str, Archive]]:
    """The code, and the local inputs by name."""
    experiment, project, root = request.experiment, request.project, request.project.root
    if experiment.inputs and not experiment.code:
        raise Refused("Inputs appear beside the code, so they cannot go with --no-code. Drop one.")
    inputs: dict[str, Archive] = {}
    leave_out = {*experiment.inputs, *written(project)}
    for key_file in filter(None, (experiment.wandb_key_file, os.environ.get("NETRC"))):
        leave_out.add(os.path.relpath(root / os.path.expanduser(key_file), root))
    for name, source in experiment.inputs.items():
        for other in experiment.inputs:
            if name.startswith(f"{other}/"):
                raise Refused(f"The input '{name}' would lie inside '{other}'. Rename one.")
        if source.startswith("s3://"):
            checks.check_s3_input(name, source)
        else:
            path = root / os.path.expanduser(source)
            inputs[name] = snapshot_input(name, path)
            leave_out.add(os.path.relpath(path, root))
    if not experiment.code:
        return None, inputs
    own, shipped = snapshot_code(root, leave_out), index_files(request.shipped, {})
    return Archive(own.index | shipped.index, own.sources | shipped.sources), inputs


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

    return [replace(r, checkpoint=stored(*r.checkpoint)) if r.checkpoint else r for r in runs]
