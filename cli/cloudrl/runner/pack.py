"""Forks a runner for each run of a pack, since a runner counts all its descendants as its run's."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator

from cloudrl.runner.process import processes


def fork_each(tasks: list[Callable[[], int]]) -> Iterator[tuple[int, int]]:
    """Forks each task, and yields its position and exit code (negative for a signal) at its end."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # until there is a handler
    children = {_fork(task): position for position, task in enumerate(tasks)}

    def pass_on(number: int, frame: object) -> None:
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)

    signal.signal(signal.SIGTERM, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    while children:
        child, status = os.wait()
        if child in children:
            yield children.pop(child), processes.exit_code(status)


def _fork(task: Callable[[], int]) -> int:
    child = os.fork()
    if child:
        return child
    exit_code = 1
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        exit_code = task()
    except BaseException:  # noqa: BLE001 (a child must never return into its parent's code)
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(exit_code)
