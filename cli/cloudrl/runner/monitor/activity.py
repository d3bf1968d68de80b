"""Tells whether a command's processes write or compute, without touching the file system.

It keeps their counters in /proc open. Where there is no /proc, a command always seems active.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

LOOK_EVERY = 1
_BUSY_TICKS = 5  # of 100 in a second; a thread that polls uses fewer
_MOST_PROCESSES = 48  # each takes three descriptors
_WRITTEN = re.compile(rb"wchar: (\d+)")


@dataclass
class _Process:
    _files: dict[str, int]  # the descriptors of its tables in /proc
    written: int = 0  # both count the children that it has waited for
    ticks: int = 0

    @classmethod
    def open(cls, pid: int) -> _Process:
        files = {}
        for name in ("stat", "io", f"task/{pid}/children"):
            with contextlib.suppress(OSError):  # it has ended, or this kernel has no such table
                files[os.path.basename(name)] = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        return cls(files)

    def read(self, name: str) -> bytes:
        try:
            return os.pread(self._files[name], 4096, 0)
        except (KeyError, OSError):
            return b""

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])


class Activity:
    def __init__(self) -> None:
        self._own: _Process | None = None
        self._processes: dict[int, _Process] = {}
        self._newcomers: set[int] = set()

    def follow(self, pids: Iterable[int]) -> None:
        """Starts following these processes. Children of their main threads are found by `look`."""
        for pid in pids:
            if pid not in self._processes and len(self._processes) < _MOST_PROCESSES:
                self._processes[pid] = _Process.open(pid)

    def look(self) -> bool:
        """Tells whether any process has written a byte, or kept busy, since the last call."""
        if sys.platform != "linux":
            return True
        self._own = self._own or _Process.open(os.getpid())
        parents = [self._own, *self._processes.values()]
        children = {int(pid) for each in parents for pid in each.read("children").split()}
        self.follow(children & self._newcomers)  # a brief one counts once it is waited for
        self._newcomers = children - self._processes.keys()
        has_written, ticks = False, 0
        for pid, process in list(self._processes.items()):
            if not (status := process.read("stat")):
                self._processes.pop(pid).close()
                continue
            used = sum(map(int, status.rpartition(b")")[2].split()[11:15]))
            written = int(found[1]) if (found := _WRITTEN.search(process.read("io"))) else 0
            ticks += used - process.ticks
            has_written |= written != process.written
            process.ticks, process.written = used, written
        return has_written or ticks >= _BUSY_TICKS

    def close(self) -> None:
        for process in filter(None, [self._own, *self._processes.values()]):
            process.close()
