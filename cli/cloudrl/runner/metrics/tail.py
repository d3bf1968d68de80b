"""Follows one file as it grows, and notices when it is rewritten instead."""

from __future__ import annotations

import os
import stat
from typing import Callable, Iterator

_CHUNK_SIZE = 256 * 1024
_FINGERPRINT_SIZE = 4096


class Tail:
    """Treats a file as appended to while the first and last bytes that were read are unchanged.

    Its inode cannot tell: a rewrite in place keeps it, and an atomic save of the same rows
    plus one changes it.
    """

    def __init__(self, path: str, on_rewrite: Callable[[], None]) -> None:
        self._path = path
        self._on_rewrite = on_rewrite
        self._version: tuple[int, ...] = ()
        self._offset = 0
        self._first = self._last = b""

    def has_changed(self) -> bool:
        try:
            return _version(os.stat(self._path)) != self._version
        except OSError:  # a reading tells of that
            return False

    def new_chunks(self) -> Iterator[bytes]:
        status = os.stat(self._path)
        version = _version(status)
        if version == self._version:
            return
        if not stat.S_ISREG(status.st_mode):
            raise OSError("not a regular file")
        with open(self._path, "rb", buffering=0) as file:
            while True:
                chunk = self._next_chunk(file.fileno())
                if chunk is None:
                    self._offset, self._first, self._last = 0, b"", b""
                    self._on_rewrite()
                    continue
                self._offset += len(chunk)
                self._first += chunk[: _FINGERPRINT_SIZE - len(self._first)]
                self._last = (self._last + chunk)[-_FINGERPRINT_SIZE:]
                yield chunk
                # Stopping at the size first seen keeps a fast writer from holding the caller.
                if not chunk or self._offset >= status.st_size:
                    break
        self._version = version

    def _next_chunk(self, descriptor: int) -> bytes | None:
        """Reads on, or returns None if what was read before has changed."""
        overlap = len(self._last)
        data = os.pread(descriptor, overlap + _CHUNK_SIZE, self._offset - overlap)
        if data.startswith(self._last) and os.pread(descriptor, len(self._first), 0) == self._first:
            return data[overlap:]
        return None


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
