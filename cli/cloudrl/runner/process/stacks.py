"""Finds the Python processes that print their stacks on a signal, by `startup/sitecustomize.py`."""

from __future__ import annotations

import signal
import sys

from cloudrl.runner.process import processes

# A real-time signal, since scripts and schedulers have uses for all the others. macOS has none,
# but there a process that has not asked for SIGINFO never sees it.
if sys.platform == "linux":
    STACK_SIGNAL = signal.SIGRTMAX - 5
else:
    STACK_SIGNAL = signal.SIGINFO


def shows_stack(pid: int) -> bool:
    """Returns whether the signal would make a process print its stack, and do no more."""
    if sys.platform != "linux":
        return "python" in "".join(processes.from_ps("comm", [pid])).lower()
    caught = processes.signal_masks(pid).get("SigCgt", 0)
    # What catches the next signal too has a handler of its own for them all, as Go programs do.
    return caught >> (STACK_SIGNAL - 1) & 0b11 == 0b01
