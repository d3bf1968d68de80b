"""Writes an attempt's log: the command's output without its secrets, and the runner's notes."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

from cloudrl.core.records import LAST_LINES
from cloudrl.core.screen import Screen
from cloudrl.runner.secrets import Secrets

_TAIL_BYTES = 4096
_SCREEN_LINES = 2000  # an exception may be followed by a whole tensor, or by a logger's farewell


class Log:
    def __init__(self, path: str | os.PathLike[str], secrets: Secrets) -> None:
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115 (`close` closes it)
        self._secrets = secrets.in_log
        self._held = b""
        self._tail = b""
        self._screen = Screen(_SCREEN_LINES)
        self._lock = threading.Lock()
        self.error: OSError | None = None

    def write(self, data: bytes) -> None:
        with self._lock:
            data = self._secrets.redact(self._held + data, before=self._tail)
            cut = self._secrets.possible_start(data)
            self._held = data[cut:]
            self._append(data[:cut])

    def flush(self) -> None:
        """Writes what was held back as the possible start of a secret, once the command ends."""
        with self._lock:
            self._append(self._held)
            self._held = b""

    def note(self, message: str) -> None:
        with self._lock:
            mid_line = self._tail and not self._tail.endswith(b"\n")
            line = ("\n" if mid_line else "") + f"[cloudrl] {message}\n"
            self._append(self._secrets.redact(line.encode(errors="replace")))

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Keeps the output that is written inside this context out of `last_lines`."""
        screen = self._screen
        self._screen = aside = Screen(_SCREEN_LINES)
        yield
        with self._lock:
            screen.write(b"\n" if any(aside.lines) else b"")
            self._screen = screen

    def last_lines(self, count: int | None = LAST_LINES) -> list[str]:
        """Returns the last lines that are not blank, as a terminal would show them."""
        with self._lock:
            lines = list(filter(None, self._screen.lines))[-(count or 0) :]
        # Colours may have split a secret.
        shown = self._secrets.redact("\n".join(lines).encode()).decode(errors="replace")
        return shown.split("\n") if lines else []

    def close(self) -> None:
        self._file.close()

    def _append(self, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self._screen.write(data)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:  # a full disk: the attempt sees this and fails
            self.error = error
