"""The files that a submission takes with it: code and inputs."""

import os
from dataclasses import replace
from pathlib import Path

from cloudrl.errors import Refused
from cloudrl.experiment.request import Request
from cloudrl.model.records import Settings
from cloudrl.snapshot.archive import Archive, index_files, snapshot_code, snapshot_input
from cloudrl.snapshot.git import git_changes, git_commit, git_files
from cloudrl.snapshot.index import changed_code
from cloudrl.snapshot.own_files import written
from cloudrl.store.workspace import parent_folders
from cloudrl.submit import checks
from cloudrl.submit.mounts import mounted_paths

_MOST_UNCOMMITTED = 100  # every plan repeats them


def snapshot(request: Request) -> tuple[Archive | None, dict[str, Archive]]:
    """The code, and the local inputs by name."""
    experiment, project, root = request.experiment, request.project, request.project.root
    if experiment.inputs and not experiment.code:
        raise Refused("Inputs appear beside the code, so they cannot go with --no-code. Drop one.")
    inputs: dict[str, Archive] = {}
    leave_out = {*experiment.inputs, *written(project)}
    for name, mounted in mounted_paths(experiment, root).items():
        leave_out |= {name, os.path.relpath(mounted, root)}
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
    sources, root = request.experiment.inputs, request.project.root
    commit = git_commit(root)
    return replace(
        settings,
        code=code.id if code else None,
        inputs=sources | {name: archive.id for name, archive in inputs.items()},
        commit=commit,
        uncommitted=_uncommitted(root, code, settings) if commit else None,
        repository=code.repository.id if code and code.repository else None,
        folders=[name for each in (code, *inputs.values()) if each for name in each.folders],
        root=str(root),
        sources=sources,
        mounts=mounted_paths(request.experiment, request.project.root),
    )


def _uncommitted(root: Path, code: Archive | None, settings: Settings) -> list[str] | None:
    """Names the code that was edited, added or deleted since the commit."""
    if git_files(root) is None:  # a repository above ignores the project, and sees no edit
        return None
    index = code.index if code else {}
    taken = index.keys() | parent_folders(index)  # git names a submodule, and not its files
    changed = {
        name: index.get(name, "not indexed")
        for name, is_tracked in git_changes(root).items()
        if name in taken or (is_tracked and not (code and os.path.lexists(root / name)))
    }
    return sorted(changed_code({}, changed) - set(settings.experiment_files))[:_MOST_UNCOMMITTED]
