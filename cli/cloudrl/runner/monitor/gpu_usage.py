"""Measures a run's use of NVIDIA GPUs, and leaves out any figure that may be another process's."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Container

from cloudrl.core.records import Settings
from cloudrl.runner.process import processes

SAMPLE_EVERY, LATE_SAMPLE_EVERY = 3, 30
_PATIENCE = 20  # seconds
_UNLISTED = 64  # MiB of a GPU's used memory that may belong to no process


class GpuMeter:
    """Asks nvidia-smi, which tells memory for each process but load only for a whole GPU."""

    def __init__(
        self, settings: Settings, job_owns_gpus: bool, note: Callable[[str], None]
    ) -> None:
        gpus = settings.gpus or 0
        self._is_sharing = 0 < gpus < 1
        self._owns_all = job_owns_gpus and gpus >= 1 and not settings.is_packed
        self._note = note
        self._has_given_up = False
        self._samples = 0
        self._loads: list[float] = []  # of the samples in which it had its GPUs to itself
        self._latest: list[float] | None = None  # what the last sample added to them
        self._peak = 0
        self.helper: int | None = None  # the latest nvidia-smi, which is no part of the run

    @property
    def usage(self) -> dict[str, float]:
        usage: dict[str, float] = {"gpu_memory": self._peak} if self._peak else {}
        if 2 * len(self._loads) > self._samples:
            usage["gpu"] = round(sum(self._loads) / len(self._loads), 1)
        return usage

    def sample(self) -> None:
        pids, self._latest = processes.descendants(), None
        # Every CUDA process holds /dev/nvidiactl, so a run without one costs no nvidia-smi.
        if "nvidiactl" not in map(os.path.basename, processes.open_for_writing(pids)):
            return
        gpus = {
            uuid: (int(used), int(load))
            for uuid, used, load in self._query("gpu=uuid,memory.used,utilization.gpu")
            if used.isdigit() and load.isdigit()  # and not [N/A]
        }
        # A container may be shown no processes, or their numbers on the host.
        held = {uuid: gpus[uuid][0] for uuid in gpus} if self._owns_all else self._held_by(pids)
        if not held:
            return
        self._peak = max(self._peak, *held.values())
        # By memory, since that also gives away the processes that are hidden from this one.
        is_alone = all(uuid in gpus and gpus[uuid][0] - held[uuid] <= _UNLISTED for uuid in held)
        is_own = is_alone and not self._is_sharing
        self._latest = [sum(gpus[uuid][1] for uuid in held) / len(held)] if is_own else []
        self.repeat()

    def repeat(self) -> None:
        """Counts the last sample again, in place of one that was skipped."""
        if self._latest is not None:
            self._samples += 1
            self._loads += self._latest

    def _held_by(self, pids: Container[int]) -> dict[str, int]:
        """Returns the MiB that these processes hold on each GPU."""
        held: dict[str, int] = {}
        for uuid, pid, used in self._query("compute-apps=gpu_uuid,pid,used_memory"):
            if pid.isdigit() and int(pid) in pids and used.isdigit():
                held[uuid] = held.get(uuid, 0) + int(used)
        return held

    def _query(self, query: str) -> list[list[str]]:
        if self._has_given_up:
            return []
        try:
            printed = self._ask(f"--query-{query}", "--format=csv,noheader,nounits")
        except (OSError, subprocess.TimeoutExpired) as error:
            self._has_given_up = True
            self._note(f"its use of GPUs is not measured: {error}")
            return []
        return [row for row in (line.split(", ") for line in printed.splitlines()) if len(row) == 3]

    def _ask(self, *arguments: str) -> str:
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            ["nvidia-smi", *arguments], stdin=quiet, stdout=subprocess.PIPE, stderr=quiet
        )
        self.helper = process.pid
        try:
            return process.communicate(timeout=_PATIENCE)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            process.kill()  # with no wait, since one that is stuck in the driver never ends
            raise
