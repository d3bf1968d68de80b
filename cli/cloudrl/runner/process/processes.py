"""What Linux and macOS can tell about the processes that a run started."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

_PR_SET_CHILD_SUBREAPER = 36
_M_MMAP_THRESHOLD = -3
_GONE = (FileNotFoundError, ProcessLookupError, PermissionError)


def adopt_orphans() -> None:
    """On Linux, have daemons become our children rather than init's, so that we can end them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def return_freed_memory() -> None:
    """Or glibc keeps the buffers of uploads, a few for each thread that ever sent one."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_MMAP_THRESHOLD, 2**20)


def tripwire(read_end: int) -> Callable[[], None] | None:
    """On Linux, has the kernel kill a group once this pipe's only writer, the runner, dies.

    The group's leader calls the result before it execs, so that no moment is left unguarded.
    """
    if sys.platform != "linux":
        return None
    fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)

    def arm() -> None:
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -os.getpid())

    return arm


def reaction_to_sigterm(pid: int) -> Literal["dies", "ignores", "handles"]:
    """What SIGTERM does to a process. Only Linux tells; elsewhere any may handle it."""
    try:
        with open(f"/proc/{pid}/status", "rb") as stream:
            masks = dict(line.split() for line in stream if line.startswith(b"Sig"))
    except _GONE:
        return "handles"
    blocked, caught, ignored = (
        int(masks[name], 16) >> (signal.SIGTERM - 1) & 1
        for name in (b"SigBlk:", b"SigCgt:", b"SigIgn:")
    )
    return "handles" if blocked or caught else "ignores" if ignored else "dies"


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed in this container for want of memory."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        with contextlib.suppress(*_GONE), open(path) as stream:
            return int(dict(line.split() for line in stream).get("oom_kill", 0))
    return 0


def descendants() -> dict[int, int]:
    """The process group of everything below this process, by pid."""
    rows = rows_from_proc() if sys.platform == "linux" else rows_from_ps()
    children: dict[int, dict[int, int]] = {}
    for pid, parent, group in rows:
        children.setdefault(parent, {})[pid] = group
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        below = children.pop(parents.pop(), {})
        found.update(below)
        parents.extend(below)
    return found


def rows_from_proc() -> Iterator[tuple[int, int, int]]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(*_GONE), open(f"/proc/{pid}/stat", "rb") as stream:
            _, parent, group, *_ = stream.read().rpartition(b")")[2].split()
            yield int(pid), int(parent), int(group)


def rows_from_ps() -> Iterator[tuple[int, int, int]]:
    command = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="]
    for line in subprocess.run(command, capture_output=True, check=True).stdout.splitlines():
        pid, parent, group = map(int, line.split())
        yield pid, parent, group


def open_for_writing(pids: Iterable[int]) -> set[str]:
    """The files that these processes may be halfway through. Only Linux tells."""
    paths = set()
    for pid in pids:
        with contextlib.suppress(*_GONE):
            for entry in os.listdir(f"/proc/{pid}/fd"):
                link = f"/proc/{pid}/fd/{entry}"
                with contextlib.suppress(*_GONE):
                    if os.lstat(link).st_mode & 0o200:  # the link's mode is the open mode
                        paths.add(os.readlink(link))
    return paths
