"""Places, replaces, locks and deletes files on this machine safely."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from cloudrl.core.errors import CloudrlError

_F_GETPATH = 50


class FollowedFolder:
    """A folder that may be renamed while we work in it, as may any folder above it."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._descriptor: int | None = None

    @classmethod
    def open(cls, path: str) -> FollowedFolder:
        """Follows a folder from now on, and not only from the first use of `path`."""
        folder = cls(path)
        folder._hold()
        return folder

    @property
    def path(self) -> str:
        """The folder's path now, or its last one if it is deleted or not made yet."""
        if self._descriptor is None:
            self._hold()
        elif not self._is_at(self._path):
            with contextlib.suppress(OSError):
                moved_to = _path_of(self._descriptor)
                if self._is_at(moved_to):
                    self._path = moved_to
        return self._path

    def _hold(self) -> None:
        with contextlib.suppress(OSError):
            descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY)
            weakref.finalize(self, os.close, descriptor)
            self._identity, self._descriptor = os.fstat(descriptor), descriptor

    def _is_at(self, path: str) -> bool:
        try:
            return os.path.samestat(os.stat(path), self._identity)
        except OSError:
            return False


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, _F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def inside(folder: Path, name: str) -> Path:
    """Returns a stored name's path in a folder and makes its parents. Raises if it leads out."""
    path = folder / name
    top = os.path.realpath(folder)
    parent = os.path.realpath(path.parent)
    if ".." in name.split("/") or os.path.commonpath([top, parent]) != top:
        raise CloudrlError(f"The stored name '{name}' leads out of {folder}; it was not written.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextlib.contextmanager
def replacing(path: Path, drafts: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path, beside `path` or in `drafts`, which replaces it on success."""
    draft = (drafts or path.parent) / f".partial-{os.urandom(8).hex()}"
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits until no other command on this machine is writing the folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some file systems lock no folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Deletes a file, link or tree if it is there, read-only folders included."""
    try:
        is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError:
        return
    if not is_folder:
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for child in path.iterdir():
            remove(child)
        path.rmdir()


def is_locked(file: IO[Any]) -> bool:
    """Returns whether a live process holds the file's lock. If not, we share it until closing."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def scratch_folder() -> Path:
    """Returns this user's private folder for working files, the same on every call."""
    folder = Path(tempfile.gettempdir()).resolve() / f"cloudrl-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise CloudrlError(f"{folder} belongs to another user. Set TMPDIR to a folder of yours.")
    return folder
