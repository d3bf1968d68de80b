"""Looks up the output files of a finished run, so that another run can start from one."""

import hashlib
import os
import posixpath
from functools import cached_property
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.core.globs import fits_whole
from cloudrl.core.records import Run
from cloudrl.core.store.layout import FILES, ExperimentStore
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.paths import remove, scratch_folder
from cloudrl.core.store.workspace import Workspace, parent_folders
from cloudrl.state.status import RunStatus


class Outputs:
    """The output files of one run, in a folder or a bucket."""

    def __init__(self, records: ExperimentStore, run: Run, status: RunStatus) -> None:
        self.status = status
        self._files = RunFiles(records, run)
        self._is_in_bucket = status.path.startswith("s3://")

    @cached_property
    def names(self) -> list[str]:
        """The names of the run's complete files and of its links."""
        if self._is_in_bucket:
            return [name for name, file in self._stored.items() if not file.partial]
        top = self.status.path
        below = (os.path.join(folder, n) for folder, _, inside in os.walk(top) for n in inside)
        found = (os.path.relpath(each, top) for each in below if os.path.exists(each))
        return list(map(self._workspace.as_stored, found))

    def has(self, path: str) -> bool:
        return posixpath.normpath(path) in self._paths

    def matching(self, glob: str) -> set[str]:
        """Finds the files and folders that fit, less any that is a link to another of them."""
        found = {path for path in self._paths if fits_whole(posixpath.normpath(glob), path)}
        return {path for path in found if self.resolved(path) not in found - {path}}

    def resolved(self, path: str) -> str:
        """Returns the name that a path is stored under, or that its link leads to."""
        if self._is_in_bucket:
            name = posixpath.normpath(path)
            link = self._stored[name].link if name in self._stored else None
            return (
                posixpath.normpath(posixpath.join(posixpath.dirname(name), link)) if link else name
            )
        top = self.status.path
        real = os.path.relpath(os.path.realpath(f"{top}/{path}"), os.path.realpath(top))
        return self._workspace.as_stored(real)

    def source(self, name: str) -> str:
        """Returns an output's path or URL. One that is stored in parts is first joined locally."""
        status = self.status
        if not self._is_in_bucket:
            return f"{status.path}/{name}"
        name = self.resolved(name)
        own = {n: file for n, file in self._stored.items() if f"{n}/".startswith(f"{name}/")}
        if any(file.partial for file in own.values()):
            raise Refused(f"The run {status.id} was cut off while it wrote {name}. Name another.")
        if all(
            [key for key, _ in file.parts] == [f"{status.attempts}/{FILES}/{n}"]
            for n, file in own.items()
        ):
            return f"{status.path}/{name}"
        digest = hashlib.sha256(f"{status.path}/{name}".encode()).hexdigest()[:16]
        folder = scratch_folder() / f"fetched-{digest}"
        remove(folder)
        self._files.download(own, folder)
        return str(folder / name)

    @cached_property
    def _paths(self) -> set[str]:
        return {*self.names, *parent_folders(self.names)}

    @cached_property
    def _stored(self) -> dict[str, StoredFile]:
        """The run's manifest, which is the only place where a bucket records links."""
        stored = self._files.outputs(self.status.attempts)
        return {name.removeprefix(f"{FILES}/"): file for name, file in stored.items()}

    @cached_property
    def _workspace(self) -> Workspace:
        workspace = Workspace(Path(self.status.path).parent)
        workspace.adopt_leftovers()  # a run in progress may have renamed its output folder
        return workspace
