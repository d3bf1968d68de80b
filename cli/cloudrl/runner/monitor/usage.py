"""Measures the memory and the CPU time of all that a command has started, and its speed."""

from __future__ import annotations

import os
import resource
import sys
import time
from collections.abc import Iterable

from cloudrl.runner.monitor.gpu_usage import GpuMeter
from cloudrl.runner.process import processes

SAMPLE_EVERY = 0.5
_MOST_OF_A_CORE = 0.005  # samples thin out where they are costly, as for a large replay buffer
_LONGEST_PAUSE = 30
_KIB = 1024 if sys.platform == "darwin" else 1  # in the unit of `ru_maxrss`


class Meter:
    """Measures one attempt, from samples of its live processes and the totals of ended ones."""

    _runners_peak = 0  # KiB, as last read; it only rises

    def __init__(self, gpus: GpuMeter) -> None:
        self._gpus = gpus
        self._began = self._next_sample = time.monotonic()
        self._ended_cpu_time = 0.0
        self._sampled_cpu_time = 0.0
        self._cpus: float | None = None
        self._peak = 0  # KiB

    @property
    def usage(self) -> dict[str, float]:
        """The figures so far, as `RunStatus.usage` has them."""
        usage = {"peak_memory": round(self._peak / 1024, 1)} if self._peak else {}
        if self._cpus is not None:
            usage["cpus"] = round(self._cpus, 2)
        return {**usage, **self._gpus.usage}

    def begin(self) -> None:
        """Starts the clock, as the command starts."""
        self._began = time.monotonic()

    def see_exit(self, pid: int, used: resource.struct_rusage) -> None:
        """Adds the usage of a child that has ended, and of the children that it waited for."""
        if pid == self._gpus.helper:
            return
        self._ended_cpu_time += used.ru_utime + used.ru_stime
        # A child inherits its parent's peak, so only a higher one is known to be its own.
        peak = used.ru_maxrss // _KIB
        if peak > max(self._peak, Meter._runners_peak):
            Meter._runners_peak = _own_peak()
            self._peak = peak if peak > Meter._runners_peak else self._peak

    def sample(self) -> None:
        if time.monotonic() < self._next_sample:
            return
        began = time.thread_time()
        ended = self._ended_cpu_time  # first, so that what ends meanwhile is not counted twice
        pids = [pid for pid in processes.descendants() if pid != self._gpus.helper]
        if sys.platform == "linux":
            self._sampled_cpu_time = ended + sum(map(processes.cpu_time, pids))
            self._cpus = self._sampled_cpu_time / (time.monotonic() - self._began)
        self._peak = max(self._peak, _memory(pids))
        pause = (time.thread_time() - began) / _MOST_OF_A_CORE
        self._next_sample = time.monotonic() + min(pause, _LONGEST_PAUSE)

    def finish(self) -> None:
        """Works out the final figures, once every process has ended."""
        cpu_time = max(self._ended_cpu_time, self._sampled_cpu_time)
        self._cpus = cpu_time / (time.monotonic() - self._began)


def _memory(pids: Iterable[int]) -> int:
    """Returns the KiB that processes hold together, or the peak of one if that is more."""
    if sys.platform != "linux":
        return sum(map(int, processes.from_ps("rss", pids)))
    sizes = {pid: processes.memory_sizes(pid, "status") for pid in pids}
    peak = max((each.get("VmHWM", each.get("VmRSS", 0)) for each in sizes.values()), default=0)
    if len(sizes) < 2:
        return peak
    # Forked workers share most of their pages, which their proportional sizes count once.
    shares = (processes.memory_sizes(pid, "smaps_rollup").get("Pss") for pid in sizes)
    together = sum(s or each.get("VmRSS", 0) for s, each in zip(shares, sizes.values()))
    return max(peak, together)


def _own_peak() -> int:
    peak = processes.memory_sizes(os.getpid(), "status").get("VmHWM")
    return peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // _KIB


class StepRate:
    """Measures how fast the step rises from its first change, so that start-up does not count."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._first: tuple[int, float] | None = None
        self._is_watching = False
        self.per_second: float | None = None

    def see(self, step: int | None, seconds: float) -> None:
        before, self._step = self._step, step
        was_watching, self._is_watching = self._is_watching, True
        if step is None or step == before or not was_watching:
            return
        if self._first is None or step < (before or 0):  # or it has started over
            self._first, self.per_second = (step, seconds), None
        else:
            self.per_second = (step - self._first[0]) / (seconds - self._first[1])
