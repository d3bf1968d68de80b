"""Finds a run's files, and follows no link that leads out of the store."""

import os
import posixpath
import stat
from collections.abc import Callable
from pathlib import Path
from typing import IO

from cloudrl.core.store.backend import Missing
from cloudrl.core.store.folder import FolderBackend
from cloudrl.core.store.layout import FILES, ExperimentStore
from cloudrl.core.store.manifest import StoredFile
from cloudrl.core.store.root import Damaged
from cloudrl.core.store.workspace import Workspace
from cloudrl.ui.live.dashboard_state import WatchedRun


def outputs(run: WatchedRun, wanted: Callable[[str], bool] = bool) -> dict[str, StoredFile]:
    """Finds a run's outputs by their names. One keeps its `link` if that leads to no own file."""
    if workspace := workspace_of(run):
        found = ((name, _in_folder(workspace, name)) for name in workspace.outputs(wanted))
        return {name: file for name, file in found if file}
    stored = run.files.outputs(run.status.attempts)
    return {
        name: _in_bucket(stored, key)
        for key in stored
        if wanted(name := key.removeprefix(f"{FILES}/"))
    }


def workspace_of(run: WatchedRun) -> Workspace | None:
    """Opens the folder that a run works in, unless its store is a bucket."""
    if not (home := run.files.backend.local_path(run.files.key(""))):
        return None
    workspace = Workspace(home)
    workspace.adopt_leftovers()  # a run in progress still has its code there
    return workspace


def _in_folder(workspace: Workspace, name: str) -> StoredFile | None:
    path, home = str(workspace.path(name)), str(workspace.home)
    try:
        if stat.S_ISLNK((status := os.lstat(path)).st_mode):
            path, home = os.path.realpath(path), os.path.realpath(home)
            if not (workspace.name_of(path) and os.path.isfile(path)):
                return StoredFile(link=path)
            status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):  # the command is at work meanwhile
        return None
    return StoredFile([(path.removeprefix(f"{home}/"), status.st_size)], modified=status.st_mtime)


def _in_bucket(stored: dict[str, StoredFile], key: str) -> StoredFile:
    file = stored[key]
    if file.link is not None:
        file = stored.get(posixpath.normpath(posixpath.join(key, "..", file.link)), file)
    leads_out = any(".." in part.split("/") for part, _ in file.parts)
    return StoredFile(link="..") if leads_out else file


def local_file(run: WatchedRun, name: str) -> StoredFile | None:
    """Describes a file of a folder store. One that is gone or lies outside it is empty."""
    backend = run.files.backend
    if not (path := backend.local_path(run.files.key(name))):
        return None
    is_inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(backend.url()))
    return StoredFile([(name, path.stat().st_size)] if is_inside and path.is_file() else [])


class ConfinedFolder(FolderBackend):
    """Opens only plain files that lie inside the store."""

    def read(self, key: str) -> bytes:
        with self.open(key) as stream:
            return stream.read()

    def open(self, key: str, start: int = 0) -> IO[bytes]:
        root, path = (Path(os.path.realpath(each)) for each in (self.url(), self.url(key)))
        if not path.is_relative_to(root):
            raise Damaged(f"{self.url(key)} leads out of the store, so it is not shown.")
        # One name at a time, so that a link made since that check is not followed either.
        descriptor = os.open(root, os.O_RDONLY)
        try:
            for name in path.relative_to(root).parts:
                above = descriptor
                descriptor = os.open(
                    name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=above
                )
                os.close(above)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise Damaged(f"{self.url(key)} is not a file, so it is not shown.")
            os.lseek(descriptor, start, os.SEEK_SET)
            return open(os.dup(descriptor), "rb")
        except FileNotFoundError:
            raise Missing(f"{self.url(key)} is missing from the store.") from None
        except OSError as error:
            raise Damaged(f"{self.url(key)} cannot be read: {error.strerror}.") from error
        finally:
            os.close(descriptor)


def confine(records: ExperimentStore) -> None:
    """Makes every later read of an experiment stay inside its store. A bucket has no links."""
    if records.backend.local_path(""):
        records.backend = records.store.backend = ConfinedFolder(records.backend.url())
