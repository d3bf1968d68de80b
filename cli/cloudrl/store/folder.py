"""A store in a folder."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from cloudrl.store.backend import Missing, Slice

_DRAFT = ".draft-"


class FolderBackend:
    def __init__(self, root: str) -> None:
        self._root = os.path.abspath(root)

    def url(self, key: str = "") -> str:
        return os.path.join(self._root, key) if key else self._root

    def local_path(self, key: str) -> Path:
        return Path(self.url(key))

    def exists(self, key: str) -> bool:
        return os.path.exists(self.url(key))

    def open(self, key: str, start: int = 0) -> IO[bytes]:
        try:
            stream = open(self.url(key), "rb")  # noqa: SIM115 (the caller closes it)
        except FileNotFoundError:
            raise Missing(f"{self.url(key)} is missing from the store.") from None
        stream.seek(start)
        return stream

    def keys(self, folder: str) -> list[str]:
        top = self.url(folder)
        return [
            os.path.join(parent, name)[len(top) + 1 :]
            for parent, _, names in os.walk(top)
            for name in names
            if not name.startswith(_DRAFT)
        ]

    def times(self, folder: str) -> dict[str, float]:
        return {key: os.path.getmtime(self.url(f"{folder}/{key}")) for key in self.keys(folder)}

    def folders(self, folder: str) -> list[str]:
        _, names, _ = next(os.walk(self.url(folder)), ("", [], []))
        return names

    def write(self, key: str, data: bytes) -> None:
        with self._draft(key) as draft:
            Path(draft).write_bytes(data)
            os.replace(draft, self.url(key))

    def create(self, key: str, data: bytes) -> bool:
        with self._draft(key) as draft:
            Path(draft).write_bytes(data)
            try:
                os.link(draft, self.url(key))  # unlike a rename, it never replaces
            except FileExistsError:
                return False
        return True

    def upload(self, key: str, stream: IO[bytes], size: int) -> None:
        with self._draft(key) as draft:
            with open(draft, "wb") as target:
                shutil.copyfileobj(Slice(stream, size), target)
            os.replace(draft, self.url(key))

    def copy(self, source: str, key: str) -> None:
        with self.open(source) as stream:
            self.upload(key, stream, os.fstat(stream.fileno()).st_size)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.local_path(key).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _draft(self, key: str) -> Iterator[str]:
        """A private name beside the key, which is gone afterwards."""
        folder = os.path.dirname(self.url(key))
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        draft = os.path.join(folder, _DRAFT + os.urandom(8).hex())
        try:
            yield draft
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
