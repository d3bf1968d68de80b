"""Chores that repeat while a command runs, each on its own thread so that none delays another."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable


class Timers:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._stopping = threading.Event()
        self._waiting: list[tuple[float, threading.Thread]] = []
        self._started: list[threading.Thread] = []

    def every(self, seconds: float, chore: Callable[[], None]) -> None:
        thread = threading.Thread(target=self._repeat, args=(seconds, chore), daemon=True)
        self._waiting.append((time.monotonic() + seconds, thread))
        self._waiting.sort(key=lambda entry: entry[0])

    def start_due(self) -> None:
        """A thread starts when its chore is first due, so short runs pay for none."""
        while self._waiting and self._waiting[0][0] <= time.monotonic():
            _, thread = self._waiting.pop(0)
            thread.start()
            self._started.append(thread)

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._started:
            thread.join()

    def _repeat(self, seconds: float, chore: Callable[[], None]) -> None:
        last_warning = None
        while True:
            began = time.monotonic()
            try:
                chore()
                last_warning = None
            except Exception as error:  # noqa: BLE001 (neither an outage nor a bug may end training)
                if str(error) != last_warning:
                    self._warn(f"{error}; will try again")
                last_warning = str(error)
            if self._stopping.wait(max(seconds - (time.monotonic() - began), seconds / 2)):
                return
