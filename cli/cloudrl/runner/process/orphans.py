"""Has Linux kill a run's processes when its runner dies, at whatever moment that is.

The command inherits one end of a pipe whose other end the runner holds. Once the pipe is armed,
its closing sends SIGKILL to the command's group. Arming takes the group's number, so it is done
either between `fork` and `exec`, which costs milliseconds, or just after the start, with a
sweeper for the moment between.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import sys
from subprocess import DEVNULL, Popen, run
from typing import Any

# It waits in the background for the pipe to end, then kills whatever holds that as descriptor $0.
_SWEEPER = """
exec 9<&0
{
    exec <&9 9<&-
    read -r nothing
    for process in /proc/[0-9]*; do
        [ "$process/fd/$0" -ef /proc/self/fd/0 ] && kill -s KILL -- "-${process#/proc/}"
    done
} &
"""

_swept_by: list[int] = []  # the descriptor by which a sweeper knows this runner's commands


def start_sweeper() -> None:
    """Starts the sweeper, so that commands start faster. Call it before `adopt_orphans`."""
    if sys.platform != "linux":
        return
    mark, _ = os.pipe()  # the other end stays open for as long as this process lives
    quiet: dict[str, Any] = {"stdout": DEVNULL, "stderr": DEVNULL, "cwd": "/", "env": {}}
    run(["/bin/sh", "-c", _SWEEPER, str(mark)], stdin=mark, start_new_session=True, **quiet)
    _swept_by.append(mark)


def spawn_group(argv: list[str], stack: contextlib.ExitStack, **options: Any) -> Popen[bytes]:
    """Starts a process group, which dies with the runner, or when `stack` closes."""
    guard, write_end = os.pipe()
    stack.callback(os.close, write_end)
    try:
        if sys.platform == "linux":
            fcntl.fcntl(guard, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(guard, fcntl.F_SETFL, os.O_ASYNC)
            if not _swept_by:
                options["preexec_fn"] = lambda: _arm(guard, os.getpid())
        inherited = [guard, *_swept_by]
        process = Popen(argv, stdin=DEVNULL, pass_fds=inherited, start_new_session=True, **options)
        if _swept_by:
            _arm(guard, process.pid)
        return process
    finally:
        os.close(guard)


def _arm(guard: int, group: int) -> None:
    fcntl.fcntl(guard, fcntl.F_SETOWN, -group)
