"""What Linux and macOS can tell about the processes that a run started."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from subprocess import DEVNULL, Popen, run
from typing import Any, Literal

_PR_SET_CHILD_SUBREAPER = 36
_M_MMAP_THRESHOLD = -3
_GONE = (FileNotFoundError, ProcessLookupError, PermissionError)


def adopt_orphans() -> None:
    """Makes daemons our children rather than init's on Linux, so that we can end them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def return_freed_memory() -> None:
    """Stops glibc from keeping the buffers of uploads, a few for each thread that sent one."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_MMAP_THRESHOLD, 2**20)


def spawn_group(argv: list[str], stack: contextlib.ExitStack, **options: Any) -> Popen[bytes]:
    """Starts a process group. Linux kills it if the runner dies, or closes `stack`, before it ends.

    Its leader arms a pipe before it execs, so that no moment is left unguarded.
    """
    read_end, write_end = os.pipe()
    stack.callback(os.close, write_end)
    try:
        if sys.platform == "linux":
            fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
            options["preexec_fn"] = lambda: fcntl.fcntl(read_end, fcntl.F_SETOWN, -os.getpid())
        return Popen(argv, stdin=DEVNULL, pass_fds=[read_end], start_new_session=True, **options)
    finally:
        os.close(read_end)


def exit_code(status: int) -> int:
    """Decodes a wait status. A negative code is a signal."""
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def reaction_to_sigterm(pid: int) -> Literal["dies", "ignores", "handles"]:
    """Returns what SIGTERM does to a process. Only Linux tells; elsewhere any may handle it."""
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
    """Counts the processes that the kernel has killed in this container for want of memory."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        with contextlib.suppress(*_GONE), open(path) as stream:
            return int(dict(line.split() for line in stream).get("oom_kill", 0))
    return 0


def descendants() -> dict[int, int]:
    """Returns the process group of everything below this process, by pid."""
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
    for line in run(command, capture_output=True, check=True).stdout.splitlines():
        pid, parent, group = map(int, line.split())
        yield pid, parent, group


def open_for_writing(pids: Iterable[int]) -> set[str]:
    """Returns the files that these processes may be halfway through. Only Linux tells."""
    paths = set()
    for pid in pids:
        with contextlib.suppress(*_GONE):
            for entry in os.listdir(f"/proc/{pid}/fd"):
                link = f"/proc/{pid}/fd/{entry}"
                with contextlib.suppress(*_GONE):
                    if os.lstat(link).st_mode & 0o200:  # the link's mode is the open mode
                        paths.add(os.readlink(link))
    return paths
