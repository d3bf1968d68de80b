"""Keeps what follows a store for as long as somebody looks at it."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

_IDLE = 30  # seconds
_SPARED, _SPARED_IDLE = 2, 900  # the latest few wait longer, since a hidden tab asks nothing


class Closable(Protocol):
    def close(self) -> None: ...


Thing = TypeVar("Thing", bound=Closable)


class Kept(Generic[Thing]):
    """Opens each thing when it is first asked for, and closes it once nobody asks."""

    def __init__(self) -> None:
        self._things: dict[Hashable, tuple[Thing, float]] = {}  # the last asked for come last
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Thing]) -> Thing:
        """Returns the thing of that key. `make` must be quick, since all others wait for it."""
        with self._lock:
            thing = self._things.pop(key)[0] if key in self._things else make()
            self._things[key] = thing, time.monotonic()
            return thing

    def drop(self, key: Hashable) -> None:
        with self._lock:
            dropped = self._things.pop(key, None)
        if dropped:
            dropped[0].close()

    def let_idle_go(self) -> None:
        with self._lock:
            for rank, (key, (thing, asked)) in enumerate(reversed([*self._things.items()])):
                if time.monotonic() - asked > (_SPARED_IDLE if rank < _SPARED else _IDLE):
                    del self._things[key]
                    thing.close()

    def close(self) -> None:
        for key in [*self._things]:
            self.drop(key)
