"""How a runner learns that it must stop."""

from __future__ import annotations

import contextlib
import os
import select
import signal
from collections.abc import Iterator


class Interrupted(BaseException):
    """Raised by a signal inside `Shutdown.abruptly()`."""


class Shutdown:
    """A signal asks for an orderly stop. The end of the `lifeline` pipe demands one at once."""

    def __init__(self, lifeline: int | None = None) -> None:
        self.reason: str | None = None
        self.at_once = False
        self._lifeline = lifeline
        self._abrupt = False
        self._wakeups, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # only to end a wait
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    def wait(self, seconds: float, pipe: int | None = None) -> bool:
        """Sleep until a signal, a child's exit or the deadline. True if `pipe` can be read."""
        watched = [fd for fd in (self._wakeups, self._lifeline, pipe) if fd is not None]
        ready, _, _ = select.select(watched, [], [], seconds)
        if self._wakeups in ready:
            os.read(self._wakeups, 4096)
        if self._lifeline in ready:  # nothing is sent during a run, so this is its end
            self._lifeline = None
            self.reason = self.reason or "cloudrl was killed"
            self.at_once = True
        return pipe in ready

    @contextlib.contextmanager
    def abruptly(self) -> Iterator[None]:
        """For long work that is safe to drop at any point."""
        self._abrupt = True
        try:
            if self.reason:
                raise Interrupted
            yield
        finally:
            self._abrupt = False

    def _on_signal(self, number: int, frame: object) -> None:
        by_user = number == signal.SIGINT
        self.reason = "stopped by Ctrl-C" if by_user else f"got {signal.Signals(number).name}"
        if self._abrupt:
            self._abrupt = False
            raise Interrupted
