"""The files that a submission takes with it: code and inputs."""

import os
from dataclasses import replace

from cloudrl.errors import Refused
from cloudrl.experiment.request import Request
from cloudrl.model.records import Settings
from cloudrl.snapshot.archive import Archive, index_files, snapshot_code, snapshot_input
from cloudrl.snapshot.git import git_commit
from cloudrl.snapshot.own_files import written
from cloudrl.submit import checks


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
    sources = {**own.sources, **shipped.sources}
    return replace(own, index=own.index | shipped.index, sources=sources), inputs


def with_code(
    settings: Settings, request: Request, code: Archive | None, inputs: dict[str, Archive]
) -> Settings:
    """Adds what a runner needs in order to lay out the run's folder."""
    sources = request.experiment.inputs
    return replace(
        settings,
        code=code.id if code else None,
        inputs=sources | {name: archive.id for name, archive in inputs.items()},
        commit=git_commit(request.project.root),
        repository=code.repository.id if code and code.repository else None,
        folders=[name for each in (code, *inputs.values()) if each for name in each.folders],
        root=str(request.project.root),
        sources=sources,
    )
