"""Says in words why a command failed, from its exit code, its exception and the kernel's kills."""

from __future__ import annotations

import math
import re
import signal
from pathlib import Path
from typing import NamedTuple

from cloudrl.core.failure_causes import OUT_OF_MEMORY, Raised
from cloudrl.core.records import State
from cloudrl.runner.job import Job
from cloudrl.runner.process import processes

_NOTE = re.compile(r"^(\S*)(?: (.+) (\d+))?\n", re.MULTILINE)  # a rank's start, or its exception


class Failure(NamedTuple):
    state: State
    reason: str
    last_lines: list[str] | None = None  # if they are not those of the attempt's own log
    raised: Raised | None = None


class ExitCauses:
    def __init__(self, job: Job, notes: Path) -> None:
        """Counts the kills for want of memory so far. Make it just before the command starts."""
        self._notes = notes.absolute()
        # For startup/cloudrl_exceptions.py. The second undoes what a run that submits runs has set.
        self.variables = {"CLOUDRL_EXCEPTIONS": str(self._notes), "CLOUDRL_NOTED_RANK": "none"}
        self._is_packed = job.plan.settings.is_packed
        # Outside a container of its own, the count would be of other runs too.
        self._earlier_kills = math.inf if job.root else processes.out_of_memory_kills()

    def failure(self, returncode: int) -> Failure:
        reason = self.describe(returncode)
        return Failure("failed", reason, None, None if reason == OUT_OF_MEMORY else self._raised())

    def _raised(self) -> Raised | None:
        """Finds the first uncaught exception that the command did not go on from."""
        raised: dict[str, Raised] = {}  # by rank, which is empty for the command's own Python
        notes = self._notes.read_text("utf-8", "replace") if self._notes.exists() else ""
        for rank, name, length in _NOTE.findall(notes):
            if name:
                raised[rank] = Raised(name, int(length))
            else:
                raised = {each: it for each, it in raised.items() if rank not in ("", each)}
        return next(iter(raised.values()), None)

    def describe(self, returncode: int) -> str:
        # In a pack, the process that the kernel killed may have been another run's.
        is_suspect = not self._is_packed or returncode in (-signal.SIGKILL, 137)
        if is_suspect and processes.out_of_memory_kills() > self._earlier_kills:
            return OUT_OF_MEMORY
        if 128 < returncode <= 128 + signal.SIGSYS:
            return f"exit code {returncode}, as a shell reports {_signal(returncode - 128)}"
        if returncode > 0:
            return f"exit code {returncode}"
        if returncode == -signal.SIGKILL:
            return "killed by SIGKILL, which often means out of memory"
        return f"killed by {_signal(-returncode)}"


def _signal(number: int) -> str:
    return f"signal {number} ({signal.strsignal(number)})"
