"""Tells a full disk from other errors, and keeps in memory what it has no room for."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

_ERRORS = (errno.ENOSPC, errno.EDQUOT)
_COMPLAINT = re.compile(r"no space left on device|quota exceeded", re.IGNORECASE)
_PROBE = 2**18


def is_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _ERRORS


def complains_of_room(lines: Iterable[str]) -> bool:
    """Tells whether any of these lines reports a full disk, apart from the runner's own notes."""
    return any(_COMPLAINT.search(line) for line in lines if not line.startswith("[cloudrl]"))


def has_room(folder: Path) -> bool:
    """Tells whether a test write succeeds, since the free space says nothing of a quota."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_PROBE))
    except OSError as error:
        return not is_full(error)
    return True


class Appender:
    """Appends to a file, and keeps what cannot be written in memory for the next write."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.backlog = bytearray()
        self.error: OSError | None = None  # why there is a backlog
        self._size: int | None = None  # of the file, at the start of the backlog

    def write(self, data: bytes = b"") -> None:
        self.backlog += data
        if not self.backlog:
            return
        try:
            with self._path.open("ab") as stream:
                self._size = stream.tell() if self._size is None else self._size
                self._drop_written(stream.tell())
                stream.write(self.backlog)
        except OSError as error:
            self.error = error
            with contextlib.suppress(OSError):  # or the next write counts it
                self._drop_written(self._path.stat().st_size)
        else:
            self.backlog, self.error, self._size = bytearray(), None, None

    def _drop_written(self, size: int) -> None:
        if self._size is not None:
            del self.backlog[: size - self._size]
            self._size = size
