"""The few operations that the store needs of a folder or a bucket."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from cloudrl.core.errors import CloudrlError


class Missing(CloudrlError):
    """Nothing is stored under the key."""


class Entry(NamedTuple):
    key: str  # relative to the folder that was listed
    size: int
    written: float


class Backend(Protocol):
    """Stores bytes under keys, which are relative paths. A reader never sees half a write.

    Any method that reaches the store may raise OSError for a folder, or AwsError for a bucket.
    """

    def url(self, key: str = "") -> str:
        """Returns the key's path or s3:// URL."""

    def local_path(self, key: str) -> Path | None:
        """Returns the key's path on this machine, or None if the store is a bucket."""

    def exists(self, key: str) -> bool:
        """Returns whether something is stored under the key."""

    def open(self, key: str, start: int = 0) -> IO[bytes]:
        """Returns a stream of the key's bytes from `start` on. Raises Missing if it has none."""

    def read(self, key: str) -> bytes:
        """Returns all the key's bytes. Raises Missing if it has none."""

    def read_range(self, key: str, start: int, end: int) -> bytes:
        """Returns the key's bytes from `start` up to `end`. Raises Missing if it has none."""

    def keys(self, folder: str) -> list[str]:
        """Lists every key below `folder`, relative to it. A missing folder has none."""

    def versions(self, folder: str) -> dict[str, str]:
        """Maps each key below `folder` to a text that changes with its content."""

    def folders(self, folder: str) -> list[str]:
        """Lists the names of the folders directly below `folder`."""

    def entries(self, folder: str) -> Iterator[Entry]:
        """Yields each file below `folder`, half-written ones too. It follows no link."""

    def write(self, key: str, data: bytes) -> None:
        """Stores the bytes, and replaces any that the key had."""

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is new. Of several writers at once, exactly one gets True."""

    def upload(self, key: str, stream: IO[bytes], size: int) -> None:
        """Stores the next `size` bytes of a stream."""

    def copy(self, source: str, key: str) -> None:
        """Stores the bytes of the key `source` under `key` too."""

    def delete(self, keys: Iterable[str]) -> None:
        """Deletes the keys. One that is missing is no error."""

    def delete_folder(self, folder: str) -> None:
        """Deletes everything below `folder`. A link goes, and what it leads to stays."""

    def rehearse_delete(self, folder: str) -> bool:
        """Returns whether deleted files stay as old versions. Raises Refused if none may go."""


class Slice:
    """Reads at most `size` bytes of a stream, such as a file that is still growing."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream = stream
        self._left = size

    def read(self, size: int = -1) -> bytes:
        wanted = self._left if size < 0 else min(size, self._left)
        data = self._stream.read(wanted) if wanted else b""
        self._left -= len(data)
        return data
