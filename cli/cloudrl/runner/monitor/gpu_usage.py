"""Measures a run's own use of NVIDIA GPUs, and gives no figure that may be another process's."""

from __future__ import annotations

import os
import subprocess

from cloudrl.model.records import Settings
from cloudrl.runner.process import processes

SAMPLE_EVERY = 5
_PATIENCE = 20  # seconds
_UNLISTED = 128  # MiB of a GPU's used memory that may belong to no process


class GpuMeter:
    def __init__(self, settings: Settings, job_owns_gpus: bool) -> None:
        self._has_share = 0 < (settings.gpus or 0) < 1
        self._owns_all = job_owns_gpus and (settings.gpus or 0) >= 1 and (settings.pack or 1) == 1
        self._is_broken = False
        self._samples = 0
        self._percents: list[float] = []
        self._peak = 0
        self.helper: int | None = None  # the latest nvidia-smi, which is no part of the run

    @property
    def usage(self) -> dict[str, float]:
        usage: dict[str, float] = {"gpu_memory": self._peak} if self._peak else {}
        if 2 * len(self._percents) > self._samples:
            usage["gpu"] = round(sum(self._percents) / len(self._percents), 1)
        return usage

    def sample(self) -> None:
        pids = processes.descendants()
        if self._is_broken or "nvidiactl" not in map(
            os.path.basename, processes.open_for_writing(pids)
        ):
            return
        devices = self._query("--query-gpu=uuid,memory.used,utilization.gpu")
        if self._owns_all:
            own = {uuid: int(used) for uuid, used, _ in devices if used.isdigit()}
            shared = set()
        else:
            own, shared = {}, set()
            for uuid, pid, used in self._query("--query-compute-apps=gpu_uuid,pid,used_memory"):
                if not pid.isdigit() or int(pid) not in pids:
                    shared.add(uuid)
                elif used.isdigit():
                    own[uuid] = own.get(uuid, 0) + int(used)
        if not own:
            return
        self._peak = max(self._peak, *own.values())
        self._samples += 1
        alone = [
            int(percent)
            for uuid, used, percent in devices
            if uuid in own.keys() - shared and (used + percent).isdigit()
            if int(used) - own[uuid] <= _UNLISTED
        ]
        if len(alone) == len(own) and not self._has_share:
            self._percents.append(sum(alone) / len(alone))

    def _query(self, query: str) -> list[list[str]]:
        rows = [line.split(", ") for line in self._ask(query, "--format=csv,noheader,nounits")]
        return [row for row in rows if len(row) == 3]

    def _ask(self, *arguments: str) -> list[str]:
        process = subprocess.Popen(["nvidia-smi", *arguments], stdout=subprocess.PIPE, text=True)
        self.helper = process.pid
        return process.communicate(timeout=_PATIENCE)[0].splitlines()
