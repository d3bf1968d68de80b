"""Slows a runner's tasks down while its command is quiet, to spare a shared file system."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

QUIET_AFTER = 30  # seconds
_SETTLED_AFTER = 5  # a save that ends in a rename shows no write at its end


class Backoff:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._active = clock()

    @property
    def is_quiet(self) -> bool:
        return self._clock() - self._active >= QUIET_AFTER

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
