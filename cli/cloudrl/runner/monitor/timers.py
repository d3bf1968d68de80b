"""Repeats tasks while a command runs, each on its own thread so that none delays another."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from cloudrl.core.pacing import LONG_RUN

_YOUNG = 0.05  # seconds


class Timers:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._began = time.monotonic()
        self._stopping = threading.Event()
        self._waiting: list[tuple[float, float, Callable[[], None]]] = []
        self._threads: list[threading.Thread] = []

    def every(self, seconds: float, task: Callable[[], None], later: float | None = None) -> None:
        """Repeats a task. `later` takes the place of `seconds` once the run is a long one."""
        self._waiting.append((seconds, later or seconds, task))

    def start(self) -> None:
        """Starts the threads, unless the command is so young that it may never need them."""
        while self._waiting and time.monotonic() - self._began >= _YOUNG:
            thread = threading.Thread(target=self._repeat, args=self._waiting.pop(), daemon=True)
            thread.start()
            self._threads.append(thread)

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, seconds: float, later: float, task: Callable[[], None]) -> None:
        last_warning, pause = None, seconds - (time.monotonic() - self._began)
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
