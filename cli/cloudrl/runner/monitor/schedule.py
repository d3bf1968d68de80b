"""Sets how often a runner does each of its tasks while the command runs. Times are in seconds."""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cloudrl.core.pacing import LONG_RUN
from cloudrl.core.records import Run, Settings
from cloudrl.runner.monitor import activity, gpu_usage, usage
from cloudrl.runner.outputs.storage import BucketStorage, FolderStorage
from cloudrl.runner.process import processes

_READ_METRICS_EVERY = 0.5
_FIND_PROCESSES_EVERY = 5
_LAST_SYNC_WITHIN = 5  # of going quiet
# While the command is quiet. A walk or a list of all processes rests the longer, the more it costs.
_CANCEL_REST, _PROGRESS_REST, _METRIC_FILE_REST = 5, 15, 3
_SHORTEST_REST, _REST_FOR_A_FILE, _REST_FOR_A_PROCESS = 120, 10, 5
_QUIET_AFTER = 30
_SETTLED_AFTER = 5  # a save that ends in a rename shows no write at its end


class Backoff:
    """Slows a runner's tasks down while its command is quiet, to spare a shared file system."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._active = clock()

    @property
    def is_quiet(self) -> bool:
        return self._clock() - self._active >= _QUIET_AFTER

    def wake(self) -> None:
        """Notes that the command is active, which brings every task back to its usual pace."""
        self._active = self._clock()

    def throttled(
        self,
        task: Callable[[], object],
        rest: Callable[[], float],
        instead: Callable[[], None] | None = None,
    ) -> Callable[[], None]:
        """Wraps a task so that it runs only every `rest()` seconds while the command is quiet.

        It still runs once after the last activity, and again if it fails or returns true. `instead`
        is called for each turn that is skipped.
        """
        done = -math.inf

        def turn() -> None:
            nonlocal done
            now = self._clock()
            is_owed = done < self._active + _SETTLED_AFTER
            if is_owed or not self.is_quiet or now - done >= rest():
                done = -math.inf
                done = -math.inf if task() else now
            elif instead:
                instead()

        return turn


class Tasks(NamedTuple):
    read_metrics: Callable[[], object]
    has_a_metric_file_changed: Callable[[], bool]
    look_for_cancel: Callable[[], object]
    store_progress: Callable[[], object]
    record_software: Callable[[], object]
    sync: Callable[[], object]
    meter: usage.Meter
    gpus: gpu_usage.GpuMeter


@contextlib.contextmanager
def scheduled(
    tasks: Tasks,
    backoff: Backoff,
    settings: Settings,
    run: Run,
    storage: FolderStorage,
    warn: Callable[[str], None],
) -> Iterator[None]:
    """Repeats each task at its own pace, until the context ends."""
    timers, signs, throttled = _Timers(warn), activity.Activity(), backoff.throttled

    def after_walk() -> float:
        return _SHORTEST_REST + _REST_FOR_A_FILE * storage.workspace.size

    def after_listing() -> float:
        return _SHORTEST_REST + _REST_FOR_A_PROCESS * processes.count()

    looks = itertools.count()
    find_processes = throttled(lambda: signs.follow(processes.descendants()), after_listing)

    def look() -> None:
        seconds = next(looks) * activity.LOOK_EVERY
        if sys.platform == "linux" and seconds % _FIND_PROCESSES_EVERY == 0:
            find_processes()
        # A process on another host may be writing one.
        asks_files = backoff.is_quiet and seconds % _METRIC_FILE_REST == 0
        if signs.look() or (asks_files and tasks.has_a_metric_file_changed()):
            backoff.wake()

    syncing, sync_if_due = threading.Lock(), throttled(tasks.sync, after_walk)

    def sync() -> None:
        with syncing:
            sync_if_due()

    def report() -> None:
        cancel()
        software()
        progress()

    cancel = throttled(tasks.look_for_cancel, lambda: _CANCEL_REST)
    software = throttled(tasks.record_software, after_walk)
    progress = throttled(tasks.store_progress, lambda: _PROGRESS_REST)
    read_every = _READ_METRICS_EVERY / (5 if run.pruning else 1)  # each moment is budget spent
    timers.every(read_every, throttled(tasks.read_metrics, after_walk))
    timers.every(storage.poll_every, report, storage.late_poll_every)
    if isinstance(storage, BucketStorage):
        timers.every(settings.sync_every, sync, settings.late_sync_every)
        timers.every(_LAST_SYNC_WITHIN, lambda: sync() if backoff.is_quiet else None)
    timers.every(usage.SAMPLE_EVERY, throttled(tasks.meter.sample, after_listing))
    sample_gpus = throttled(tasks.gpus.sample, after_listing, instead=tasks.gpus.repeat)
    timers.every(gpu_usage.SAMPLE_EVERY, sample_gpus, gpu_usage.LATE_SAMPLE_EVERY)
    timers.every(activity.LOOK_EVERY, look)
    try:
        yield
    finally:
        timers.stop()
        signs.close()


class _Timers:
    """Repeats tasks, each on its own thread so that none delays another."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._began = time.monotonic()
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def every(self, seconds: float, task: Callable[[], None], later: float | None = None) -> None:
        """Starts repeating a task. `later` replaces `seconds` once the run is a long one."""
        arguments = (seconds, later or seconds, task)
        self._threads.append(threading.Thread(target=self._repeat, args=arguments, daemon=True))
        self._threads[-1].start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, seconds: float, later: float, task: Callable[[], None]) -> None:
        last_warning, pause = None, seconds
        while not self._stopping.wait(min(pause, threading.TIMEOUT_MAX)):
            began = time.monotonic()
            try:
                task()
                last_warning = None
            except Exception as error:  # noqa: BLE001 (neither an outage nor a bug may end training)
                if str(error) != last_warning:
                    self._warn(f"{error}; will try again")
                last_warning = str(error)
            if time.monotonic() - self._began >= LONG_RUN:
                seconds = later
            pause = max(seconds - (time.monotonic() - began), seconds / 2)
