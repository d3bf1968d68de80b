"""Reads a store in the background again and again, but only while somebody looks."""

import contextvars
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from cloudrl.ui.live.part import cause_of

log = logging.getLogger(__name__)

_PAUSE_IN_FOLDER, _PAUSE_IN_BUCKET = 1, 10  # seconds; a runner tells a bucket no more often
_SHARE = 0.2  # the most of a core that keeping up may take
_LONGEST_PAUSE = 20


class Follower(ABC):
    """Calls `update` in a thread of its own each time that it is wanted, through any outage."""

    def __init__(self) -> None:
        self.problem: str | None = None  # why what it holds may be out of date
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._has_tried, self._unstarted = threading.Event(), threading.Lock()

    @abstractmethod
    def update(self) -> None: ...

    @property
    @abstractmethod
    def is_cheap_to_read(self) -> bool:
        """Whether it may be updated as often as a folder, and not only as a bucket."""

    def want(self, patience: float = 0) -> None:
        """Asks for an update, and waits up to `patience` seconds if there has been none yet."""
        self._wanted.set()
        if self._unstarted.acquire(blocking=False):
            in_background(self._update_until_closed)
        self._has_tried.wait(patience)

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()

    def _update_until_closed(self) -> None:
        while self._wanted.wait() and not self._closed.is_set():
            self._wanted.clear()
            began = time.thread_time()
            try:
                self.update()
                self.problem = None
            except Exception as error:  # noqa: BLE001 (the page and the terminal both tell of it)
                self._tell_of(error)
            # The first update reads everything, which says nothing of what the next will cost.
            spent = time.thread_time() - began if self._has_tried.is_set() else 0
            self._has_tried.set()
            shortest = _PAUSE_IN_FOLDER if self.is_cheap_to_read else _PAUSE_IN_BUCKET
            self._closed.wait(min(max(shortest, spent / _SHARE), _LONGEST_PAUSE))

    def _tell_of(self, error: Exception) -> None:
        problem = f"{cause_of(error)}. Trying again; the page may be out of date."
        if problem != self.problem and not self._closed.is_set():
            log.warning("%s", problem)
        self.problem = problem


def in_background(work: Callable[[], object]) -> None:
    """Starts a daemon thread that has this thread's context variables."""
    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
