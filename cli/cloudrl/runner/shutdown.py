"""Tells a runner that it must stop, after a signal or the death of its parent."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

OWN_SIGNAL = signal.SIGUSR1


class Interrupted(BaseException):
    """A signal arrived inside `Shutdown.interruptible()`."""


@dataclass
class Shutdown:
    """Listens for a signal, which allows a grace period, or the end of the `lifeline` pipe."""

    signal_means: str  # the reason that a run's report gives after a signal
    wakeups: int  # a pipe that gets a byte for each signal
    lifeline: int | None = None
    longest_grace: float = math.inf  # how long the command may go on after a signal
    signal_lag: float = 0  # how much sooner a scheduler's signal may reach the command than us
    reason: str | None = None
    may_have_reached_command: bool = False  # a signal may have gone to every process
    _deadline: float = math.inf
    _is_interruptible: bool = False

    @classmethod
    def listen(cls, signal_means: str, **options: Any) -> Shutdown:
        """Installs this process's signal handlers. `options` are further fields."""
        wakeups, wake = os.pipe()
        shutdown = cls(signal_means, wakeups, **options)
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # only to end a wait
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, shutdown._on_signal)
        return shutdown

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._deadline

    def listen_for_own_signal(self) -> None:
        """Also handles OWN_SIGNAL, which cloudrl sends to the runner and never to its command."""
        signal.signal(OWN_SIGNAL, self._on_signal)

    def is_due(self) -> bool:
        """Tells whether the runner must stop, after checking the lifeline."""
        self.wait(0)
        return bool(self.reason)

    def wait(self, seconds: float, pipe: int | None = None) -> bool:
        """Sleeps until a signal, a child's exit or the timeout. Returns whether `pipe` has data."""
        watched = [fd for fd in (self.wakeups, self.lifeline, pipe) if fd is not None]
        ready, _, _ = select.select(watched, [], [], seconds)
        if self.wakeups in ready:
            os.read(self.wakeups, 4096)
        if self.lifeline in ready:  # nothing is sent during a run, so this is its end
            self.lifeline = None
            self.reason = self.reason or "cloudrl was killed"
            self._deadline = 0
        return pipe in ready

    def await_own_signal(self) -> None:
        """Gives a signal that may have ended the command the time to reach this process too."""
        deadline = time.monotonic() + self.signal_lag
        while not self.reason and (left := deadline - time.monotonic()) > 0:
            self.wait(left)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Lets a signal raise Interrupted, in long work that is safe to drop at any point."""
        self._is_interruptible = True
        try:
            if self.reason:
                raise Interrupted
            yield
        finally:
            self._is_interruptible = False

    def _on_signal(self, number: int, frame: object) -> None:
        self.reason = self.signal_means
        self.may_have_reached_command |= number != OWN_SIGNAL
        self._deadline = min(self._deadline, time.monotonic() + self.longest_grace)
        if self._is_interruptible:
            self._is_interruptible = False
            raise Interrupted
