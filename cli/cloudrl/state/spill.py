"""Keeps arrays in a temporary file, as a large study has more points than the memory holds."""

import errno
import logging
import os
import tempfile
import threading
import weakref
from collections import defaultdict
from functools import cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

IN_MEMORY = 2**24  # bytes, of all arrays together


class _Space:
    """Shares out memory and then a file. What is given back is used again."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the collector may give space back in the midst of a call
        self._held = self._end = 0
        self._free: dict[int, list[int]] = defaultdict(list)  # offsets, by size
        self._file: IO[bytes] | None = None
        self._is_full = False

    @property
    def descriptor(self) -> int:
        with self._lock:
            if not self._file:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed at exit)
                weakref.finalize(self, self._file.close)
            return self._file.fileno()

    def put(self, array: NDArray[Any]) -> int | None:
        """Returns where the array was written, or None if it is to stay in memory."""
        with self._lock:
            if array.size and self._held + array.nbytes > IN_MEMORY and not self._is_full:
                try:
                    return self._write(array)
                except OSError as error:
                    self._is_full = True
                    log.warning("Points stay in memory, as no temporary file holds them: %s", error)
            self._held += array.nbytes
            return None

    def release(self, offset: int | None, size: int) -> None:
        with self._lock:
            if offset is None:
                self._held -= size
            else:
                self._free[_rounded_up(size)].append(offset)

    def _write(self, array: NDArray[Any]) -> int:
        size = _rounded_up(array.nbytes)
        if not self._free[size]:
            self._free[size].append(self._end)
            self._end += size
        offset = self._free[size].pop()
        if os.pwrite(self.descriptor, array.data, offset) < array.nbytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return offset


def _rounded_up(size: int) -> int:
    """Rounds up by at most an eighth, so that freed space fits other arrays."""
    unit = 1 << max(size.bit_length() - 4, 0)
    return -(-size // unit) * unit


@cache
def _space_of(process: int) -> _Space:
    """Returns a space for each process, since a forked one must not write to its parent's."""
    return _Space()


class Spilled:
    """Holds an array of one or two dimensions that never changes: in memory while there is room."""

    __slots__ = ("_array", "_dtype", "_offset", "_size", "_space", "shape")

    def __init__(self, array: NDArray[Any]) -> None:
        self.shape, self._dtype, self._size = array.shape, array.dtype, array.nbytes
        is_own = array.flags.c_contiguous and array.base is None
        array = array if is_own else array.copy()  # a view would keep more than itself
        self._space = _space_of(os.getpid())
        self._offset = self._space.put(array)
        self._array = array if self._offset is None else None

    def __del__(self) -> None:
        if hasattr(self, "_offset"):  # or else it was interrupted while it was made
            self._space.release(self._offset, self._size)

    def __reduce__(self) -> tuple[type["Spilled"], tuple[NDArray[Any]]]:
        return Spilled, (self.load(),)

    def load(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Returns a range of the last dimension, which the caller must not change."""
        if self._array is not None:
            return self._array[..., start:stop]
        assert self._offset is not None
        length, width = self.shape[-1], self._dtype.itemsize
        found = np.empty((*self.shape[:-1], len(range(length)[start:stop])), self._dtype)
        for number, row in enumerate(np.atleast_2d(found)):
            offset = self._offset + (number * length + start) * width
            os.preadv(self._space.descriptor, [row.data], offset)
        return found


class Buffer:
    """Bytes that only grow. The newest are in `tail`, and the rest are spilled."""

    def __init__(self) -> None:
        self.tail = bytearray()
        self._blocks: list[Spilled] = []

    def spill(self, least: int) -> None:
        """Spills the tail if it has at least this many bytes."""
        if len(self.tail) >= least:
            self._blocks.append(Spilled(np.frombuffer(self.tail, np.uint8)))
            self.tail = bytearray()

    def copy(self) -> bytearray:
        return bytearray().join([*(block.load().data for block in self._blocks), self.tail])
