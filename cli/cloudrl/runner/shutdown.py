"""How a runner learns that it must stop."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import time
from collections.abc import Iterator

OWN_SIGNAL = signal.SIGUSR1


class Interrupted(BaseException):
    """A signal that came inside `Shutdown.interruptible()`."""


class Shutdown:
    """A request to stop: in good order after a signal, at once if the `lifeline` pipe ends."""

    def __init__(
        self,
        signal_means: str,
        lifeline: int | None = None,
        longest_grace: float = math.inf,
        signal_lag: float = 0,
    ) -> None:
        """Listens for signals. After one, the command may go on for `longest_grace` at most.

        Where a scheduler signals every process, the command may get its own `signal_lag` sooner.
        """
        self._signal_lag = signal_lag
        self.reason: str | None = None
        self.may_have_reached_command = False  # a signal may have gone to every process
        self._signal_means = signal_means
        self._longest_grace = longest_grace
        self._deadline = math.inf
        self._lifeline = lifeline
        self._is_interruptible = False
        self._wakeups, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # only to end a wait
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._deadline

    def listen_for_own_signal(self) -> None:
        """Also heeds the signal that cloudrl sends to this process and to no other."""
        signal.signal(OWN_SIGNAL, self._on_signal)

    def is_due(self) -> bool:
        """Tells whether there is a reason to stop. Only a wait would else notice the lifeline."""
        self.wait(0)
        return bool(self.reason)

    def wait(self, seconds: float, pipe: int | None = None) -> bool:
        """Sleeps until a signal, a child's exit or the deadline. True if `pipe` can be read."""
        watched = [fd for fd in (self._wakeups, self._lifeline, pipe) if fd is not None]
        ready, _, _ = select.select(watched, [], [], seconds)
        if self._wakeups in ready:
            os.read(self._wakeups, 4096)
        if self._lifeline in ready:  # nothing is sent during a run, so this is its end
            self._lifeline = None
            self.reason = self.reason or "cloudrl was killed"
            self._deadline = 0
        return pipe in ready

    def await_own_signal(self) -> None:
        """Gives a signal that may have ended the command the time to reach this process too."""
        deadline = time.monotonic() + self._signal_lag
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
        self.reason = self._signal_means
        self.may_have_reached_command |= number != OWN_SIGNAL
        self._deadline = min(self._deadline, time.monotonic() + self._longest_grace)
        if self._is_interruptible:
            self._is_interruptible = False
            raise Interrupted
