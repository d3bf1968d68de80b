"""Keeps growing data in a temporary file, because a large study's points would fill the memory."""

import os
import tempfile
import threading
from functools import cached_property
from typing import IO


class SpillFile:
    """A temporary file that many buffers share. Hold `lock` to use any of them."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    @cached_property
    def file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def close(self) -> None:
        with self.lock:
            self.file.close()


class Buffer:
    """Bytes that only grow. The newest are in `tail`, and the rest are in a SpillFile, if any."""

    def __init__(self, spill: SpillFile | None) -> None:
        self.tail = bytearray()
        self._spill = spill
        self._blocks: list[tuple[int, int]] = []  # the size and offset of each

    def spill(self, least: int) -> None:
        """Moves the tail to the file if it has at least this many bytes."""
        if self._spill and len(self.tail) >= least:
            file = self._spill.file
            offset = file.seek(0, os.SEEK_END)
            file.write(self.tail)
            file.flush()
            self._blocks.append((len(self.tail), offset))
            self.tail = bytearray()

    def copy(self) -> bytearray:
        blocks = (os.pread(self._spill.file.fileno(), *at) for at in self._blocks if self._spill)
        return bytearray().join([*blocks, self.tail])
