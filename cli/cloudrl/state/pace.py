"""How often to read the state again while waiting."""

import contextlib
import logging
import time
from collections.abc import Iterator

from cloudrl.errors import CloudrlError
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView

log = logging.getLogger(__name__)

_MOST_FAILURES = 20  # in a row


class Pace:
    """Spaces readings: close at first, and never so close that they slow the runs."""

    def __init__(self, ledger: Ledger, share: float = 0.1) -> None:
        """`share` is the most of a core that readings may take."""
        self._share = share
        in_folder = ledger.records.backend.local_path("")
        self._pause, self._longest = (0.2, 0.5) if in_folder else (1.0, 15.0)
        self._cpu_time = 0.0
        self._failures = 0

    @property
    def is_failing(self) -> bool:
        return self._failures > 0

    def pause(self) -> float:
        self._pause = min(self._pause * 1.05, self._longest)
        return min(max(self._pause * 2**self._failures, self._cpu_time / self._share), 60.0)

    @contextlib.contextmanager
    def reading(self, never_give_up: bool = False) -> Iterator[None]:
        """Passes over an outage: a wait of hours must outlast a laptop's change of network."""
        began = time.thread_time()
        try:
            yield
            self._failures = 0
        except CloudrlError as error:
            self._failures = min(self._failures + 1, _MOST_FAILURES)
            if not never_give_up and (not error.transient or self._failures >= _MOST_FAILURES):
                raise
            log.warning("%s; trying again.", str(error).rstrip("."))
        self._cpu_time = time.thread_time() - began


def readings(ledger: Ledger) -> Iterator[dict[str, RunView]]:
    """Yields the state now, and again after each pause, without end."""
    pace = Pace(ledger)
    while True:
        with pace.reading():
            yield ledger.read()
        time.sleep(pace.pause())
