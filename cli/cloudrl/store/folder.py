"""A store in a folder."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TypeVar

from cloudrl.errors import Refused
from cloudrl.store.backend import Entry, Missing, Slice
from cloudrl.store.paths import FollowedFolder, remove

DRAFT = ".draft-"

Result = TypeVar("Result")


class FolderBackend:
    def __init__(self, root: str) -> None:
        self._root = FollowedFolder(root)

    def url(self, key: str = "") -> str:
        root = self._root.path
        return os.path.join(root, key) if key else root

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
            stream = self._at(key, lambda path: open(path, "rb"))  # noqa: SIM115 (the caller closes it)
        except FileNotFoundError:
            raise Missing(f"{self.url(key)} is missing from the store.") from None
        stream.seek(start)
        return stream

    def keys(self, folder: str) -> list[str]:
        while True:
            top = self.url(folder)
            keys = [
                os.path.join(parent, name)[len(top) + 1 :]
                for parent, _, names in os.walk(top)
                for name in names
                if not name.startswith(DRAFT)
            ]
            if self.url(folder) == top:
                return keys

    def times(self, folder: str) -> dict[str, float]:
        return {key: os.path.getmtime(self.url(f"{folder}/{key}")) for key in self.keys(folder)}

    def versions(self, folder: str) -> dict[str, str]:
        return {key: str(time) for key, time in self.times(folder).items()}

    def folders(self, folder: str) -> list[str]:
        _, names, _ = next(os.walk(self.url(folder)), ("", [], []))
        return names

    def entries(self, folder: str) -> Iterator[Entry]:
        top, waiting = self.url(folder), [""]
        while waiting:
            below = waiting.pop()
            try:
                children = list(os.scandir(os.path.join(top, below)))
            except (FileNotFoundError, NotADirectoryError):
                continue
            for child in children:
                if child.is_dir(follow_symlinks=False):
                    waiting.append(f"{below}{child.name}/")
                    continue
                with contextlib.suppress(FileNotFoundError):  # a live run has just deleted it
                    status = child.stat(follow_symlinks=False)
                    yield Entry(below + child.name, status.st_size, status.st_mtime)

    def write(self, key: str, data: bytes) -> None:
        self._at(key, lambda path: _put(io.BytesIO(data), path, os.replace))

    def create(self, key: str, data: bytes) -> bool:
        try:
            self._at(key, lambda path: _put(io.BytesIO(data), path, os.link))  # it never replaces
        except FileExistsError:
            return False
        return True

    def upload(self, key: str, stream: IO[bytes], size: int) -> None:
        _put(Slice(stream, size), self.url(key), os.replace)

    def copy(self, source: str, key: str) -> None:
        with self.open(source) as stream:
            self.upload(key, stream, os.fstat(stream.fileno()).st_size)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.local_path(key).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        remove(self.local_path(folder))

    def rehearse_delete(self, folder: str) -> bool:
        if self.exists(folder) and not os.access(self.url(folder), os.W_OK | os.X_OK):
            raise Refused(f"You may not delete from {self.url(folder)}. Ask its owner to.")
        return False

    def _at(self, key: str, action: Callable[[str], Result]) -> Result:
        """Acts on the key's path, and again if the store was renamed under it."""
        while True:
            path = self.url(key)
            try:
                return action(path)
            except FileNotFoundError:
                if self.url(key) == path:
                    raise


def _put(content: IO[bytes] | Slice, path: str, place: Callable[[str, str], None]) -> None:
    """Writes under a private name beside the path, then places the whole file."""
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, DRAFT + os.urandom(8).hex())
    try:
        with open(draft, "wb") as target:
            shutil.copyfileobj(content, target)
        place(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
