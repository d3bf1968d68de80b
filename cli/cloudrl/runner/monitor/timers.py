"""Repeats tasks while a command runs, each on its own thread so that none delays another."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from cloudrl.core.pacing import LONG_RUN


class Timers:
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
