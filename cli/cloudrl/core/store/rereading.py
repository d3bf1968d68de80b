"""Retries after the errors that a network file system gives for a moment.

On NFS, a file that another host has just replaced gives ESTALE until it is opened by name again.
"""

from __future__ import annotations

import contextlib
import errno
import io
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from cloudrl.core.errors import CloudrlError

_PAUSES = (0, 0.05, 0.25, 1)  # before each further try
_CHUNK = 2**16

Result = TypeVar("Result")


class FileSystemDown(CloudrlError, OSError):
    """The file system has failed several times in a row. That says nothing of the file."""

    transient = True


def is_transient(error: OSError) -> bool:
    return error.errno in (errno.ESTALE, errno.EIO)


def retried(action: Callable[[str], Result], path: str | os.PathLike[str]) -> Result:
    """Acts on a path, and again after ESTALE or EIO. Raises FileSystemDown if they last."""
    return repeated(partial(action, os.fspath(path)), path)


def repeated(action: Callable[[], Result], place: object = None) -> Result:
    """Calls `action` again after ESTALE or EIO, so it must be safe to do twice."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return action()
        except OSError as error:
            if not is_transient(error):
                raise
            if (pause := next(pauses, None)) is None:
                place = place or error.filename
                raise FileSystemDown(
                    f"The file system keeps failing{f' at {place}' if place else ''} "
                    f"({error.strerror}). Check its disk or its server."
                ) from error
            time.sleep(pause)


class Rereader(io.RawIOBase):
    """A file that is opened again after ESTALE or EIO. It never gives parts of two files.

    To read it whole takes one call for metadata, where `open` takes three.
    """

    _descriptor: int | None = None

    def __init__(self, path: str, start: int = 0) -> None:
        self.name, self._position = path, start
        self._inode: int | None = None  # once it is read in parts
        self.fileno()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.use(lambda descriptor: descriptor)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self.use(os.fstat).st_size
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readall(self) -> bytes:
        def read(descriptor: int) -> bytes:
            os.lseek(descriptor, self._position, os.SEEK_SET)
            return b"".join(iter(partial(os.read, descriptor, _CHUNK), b""))

        data = self.use(read)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        def read(descriptor: int) -> int:
            os.lseek(descriptor, self._position, os.SEEK_SET)
            size = os.readv(descriptor, [buffer])
            if self._inode is None:
                self._inode = os.fstat(descriptor).st_ino
            return size

        size = self.use(read)
        self._position += size
        return size

    def close(self) -> None:
        self._drop()
        super().close()

    def use(self, action: Callable[[int], Result]) -> Result:
        """Calls `action` on the file's descriptor, and on a new one after ESTALE or EIO."""

        def attempt(path: str) -> Result:
            try:
                if self._descriptor is None:
                    self._descriptor = os.open(path, os.O_RDONLY)
                    if self._inode is not None and self._inode != os.fstat(self._descriptor).st_ino:
                        raise FileSystemDown(f"{path} was replaced while it was read. Try again.")
                return action(self._descriptor)
            except OSError as error:
                self._drop()
                if error.errno:
                    error.filename = path
                raise

        return retried(attempt, self.name)

    def _drop(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):  # nothing was written, so nothing is lost
                os.close(descriptor)
