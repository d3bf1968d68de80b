"""The few operations that the store needs of a folder or a bucket."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from cloudrl.core.errors import CloudrlError


class Missing(CloudrlError):
    """A key with nothing under it."""


class Entry(NamedTuple):
    key: str  # relative to the folder that was listed
    size: int
    written: float


class Backend(Protocol):
    """Bytes under keys, which are relative paths with `/`. A reader never sees half a write."""

    def url(self, key: str = "") -> str: ...

    def local_path(self, key: str) -> Path | None:
        """Returns where the key is on this machine, if the store is a folder."""

    def exists(self, key: str) -> bool: ...

    def open(self, key: str, start: int = 0) -> IO[bytes]:
        """Streams from byte `start` on. Raises Missing."""

    def keys(self, folder: str) -> list[str]:
        """Lists every key below `folder`, relative to it."""

    def times(self, folder: str) -> dict[str, float]:
        """Maps each key below `folder` to when it was written."""

    def versions(self, folder: str) -> dict[str, str]:
        """Maps each key below `folder` to a text that changes with its content."""

    def folders(self, folder: str) -> list[str]: ...

    def entries(self, folder: str) -> Iterator[Entry]:
        """Lists all that takes room below `folder`. It follows no link and hides no error."""

    def write(self, key: str, data: bytes) -> None: ...

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is new. Of several writers at once, exactly one gets True."""

    def upload(self, key: str, stream: IO[bytes], size: int) -> None:
        """Stores the next `size` bytes of a stream."""

    def copy(self, source: str, key: str) -> None: ...

    def delete(self, keys: Iterable[str]) -> None: ...

    def delete_folder(self, folder: str) -> None:
        """Deletes everything below `folder`. A link goes, and what it leads to stays."""

    def rehearse_delete(self, folder: str) -> bool:
        """Tells whether what is deleted there is kept as a version. Refuses if it may not be."""


class Slice:
    """At most `size` bytes of a stream, for reading a file that is still growing."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream = stream
        self._left = size

    def read(self, size: int = -1) -> bytes:
        wanted = self._left if size < 0 else min(size, self._left)
        data = self._stream.read(wanted) if wanted else b""
        self._left -= len(data)
        return data
