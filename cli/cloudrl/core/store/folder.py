"""The backend of a store in a folder, which may be on NFS and may be renamed while in use."""

from __future__ import annotations

import contextlib
import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from cloudrl.core.errors import Refused
from cloudrl.core.store.backend import Entry, Missing, Slice
from cloudrl.core.store.paths import FollowedFolder, remove
from cloudrl.core.store.rereading import Rereader, retried

DRAFT = ".draft-"
_CALLS_IN_A_LISTING = 4
_CHUNK = 2**16
_IGNORING_OS_ERRORS = contextlib.suppress(OSError)

Result = TypeVar("Result")


class FolderBackend:
    def __init__(self, root: str) -> None:
        self.calls = 0  # roughly how many metadata calls it has made
        self._root = FollowedFolder(root)
        self._last_root = os.path.abspath(root)
        self._pinned: dict[int, str] = {}  # the root, by thread

    @contextlib.contextmanager
    def pinned(self) -> Iterator[None]:
        """Checks once for a rename of the store, in place of each time that this thread reads."""
        if threading.get_ident() in self._pinned:
            yield
            return
        self._pinned[threading.get_ident()] = self._locate("")
        try:
            yield
        finally:
            self._pinned.pop(threading.get_ident(), None)

    def url(self, key: str = "") -> str:
        root = self._pinned.get(threading.get_ident()) or self._locate("")
        return f"{root.rstrip('/')}/{key}" if key else root

    def local_path(self, key: str) -> Path:
        return Path(self.url(key))

    def exists(self, key: str) -> bool:
        try:
            self._at(key, os.stat)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def open(self, key: str, start: int = 0) -> IO[bytes]:
        try:
            return io.BufferedReader(self._at(key, partial(Rereader, start=start)))
        except FileNotFoundError:
            raise self._missing(key) from None

    def read_range(self, key: str, start: int, end: int) -> bytes:
        with self.open(key, start) as stream:
            return stream.read(end - start)

    def read(self, key: str) -> bytes:
        try:
            return self._at(key, _read_whole)
        except FileNotFoundError:
            raise self._missing(key) from None

    def changed(self, folder: str) -> int | None:
        """Returns when a file was last added to the folder or removed, or None if it is absent."""
        self.calls += 2
        try:  # with no look for a rename: that is a change too, and the next reading follows it
            return retried(_fresh_status, os.path.join(self._last_root, folder)).st_mtime_ns
        except FileNotFoundError:
            return None

    def keys(self, folder: str) -> list[str]:
        keys, waiting, top = [], [""], os.path.join(folder, "")
        while waiting:
            below = waiting.pop()
            for name, is_folder, is_link in self._children(top + below):
                if is_folder and not is_link:
                    waiting.append(f"{below}{name}/")
                elif not is_folder and not name.startswith(DRAFT):
                    keys.append(below + name)
        return keys

    def versions(self, folder: str) -> dict[str, str]:
        return {k: str(self._at(f"{folder}/{k}", os.path.getmtime)) for k in self.keys(folder)}

    def folders(self, folder: str) -> list[str]:
        return [name for name, is_folder, _ in self._children(folder) if is_folder]

    def entries(self, folder: str) -> Iterator[Entry]:
        top, waiting = self.url(folder), [""]
        while waiting:
            below = waiting.pop()
            try:
                children = retried(_scan, os.path.join(top, below))
            except (FileNotFoundError, NotADirectoryError):
                continue
            for name, is_folder, is_link in children:
                if is_folder and not is_link:
                    waiting.append(f"{below}{name}/")
                    continue
                with contextlib.suppress(FileNotFoundError):  # a live run has just deleted it
                    status = retried(os.lstat, os.path.join(top, below, name))
                    yield Entry(below + name, status.st_size, status.st_mtime)

    def write(self, key: str, data: bytes) -> None:
        self._at(key, lambda path: _put([data], path, os.replace), is_write=True)

    def create(self, key: str, data: bytes) -> bool:
        return self._at(key, lambda path: _put([data], path, _link), is_write=True)

    def upload(self, key: str, stream: IO[bytes], size: int) -> None:
        start = stream.tell()

        def put(path: str) -> None:
            stream.seek(start)
            _put(iter(partial(Slice(stream, size).read, 2**20), b""), path, os.replace)

        self._at(key, put, is_write=True)

    def copy(self, source: str, key: str) -> None:
        with self.open(source) as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(0)
            self.upload(key, stream, size)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            retried(_unlink, self._locate(key))

    def delete_folder(self, folder: str) -> None:
        retried(lambda path: remove(Path(path)), self._locate(folder))

    def rehearse_delete(self, folder: str) -> bool:
        if self.exists(folder) and not os.access(self.url(folder), os.W_OK | os.X_OK):
            raise Refused(f"You may not delete from {self.url(folder)}. Ask its owner to.")
        return False

    def _missing(self, key: str) -> Missing:
        return Missing(f"{os.path.join(self._last_root, key)} is missing from the store.")

    def _locate(self, key: str) -> str:
        """Returns the key's path after checking whether the store was renamed."""
        self.calls += 1
        root = self._last_root = self._root.path
        return os.path.join(root, key) if key else root

    def _children(self, folder: str) -> list[tuple[str, bool, bool]]:
        self.calls += _CALLS_IN_A_LISTING - 1
        try:
            return self._at(folder, _scan)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    def _at(self, key: str, action: Callable[[str], Result], is_write: bool = False) -> Result:
        """Acts on the key's path, and again if the store was renamed under it."""
        path = self._locate(key) if is_write else self.url(key)
        while True:
            self.calls += 1
            try:
                return retried(action, path)
            except FileNotFoundError:
                tried, path = path, self._locate(key)
                if path == tried:
                    raise


def _read_whole(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        chunks = [os.read(descriptor, _CHUNK)]
        while chunks[-1]:
            chunks.append(os.read(descriptor, _CHUNK))
        return b"".join(chunks)
    except OSError as error:
        error.filename = path
        raise
    finally:
        with _IGNORING_OS_ERRORS:  # nothing was written, so nothing is lost
            os.close(descriptor)


def _scan(folder: str) -> list[tuple[str, bool, bool]]:
    """Lists each name, with whether it leads to a folder and whether it is a link."""
    with os.scandir(folder) as children:
        return [
            (child.name, os.path.isdir(child), True)  # which a link in a loop does not break
            if child.is_symlink()
            else (child.name, child.is_dir(), False)
            for child in children
        ]


def _fresh_status(folder: str) -> os.stat_result:
    descriptor = os.open(folder, os.O_RDONLY)  # NFS answers a bare stat from its cache
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _put(chunks: Iterable[bytes], path: str, place: Callable[[str, str], Result]) -> Result:
    """Writes a temporary file beside the path, and has `place` put it there whole."""
    folder = path.rpartition("/")[0]
    if not os.access(folder, os.F_OK):
        with contextlib.suppress(FileExistsError):  # if that is no folder, `open` says so
            os.makedirs(folder)
    draft = f"{folder}/{DRAFT}{os.urandom(8).hex()}"
    try:
        with open(draft, "wb") as target:
            target.writelines(chunks)
        return place(draft, path)
    finally:
        with contextlib.suppress(OSError):  # a draft is never read, and the file may be in place
            retried(_unlink, draft)


def _link(draft: str, path: str) -> bool:
    """Links the file unless the path is taken. After a lost NFS reply, ours has taken it."""
    try:
        retried(partial(os.link, draft), path)
    except FileExistsError:
        return retried(partial(os.path.samefile, draft), path)
    return True


def _unlink(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
