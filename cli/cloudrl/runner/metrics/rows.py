"""Turns rows of named numbers into points: finds each row's step and time."""

from __future__ import annotations

import re
import time
from functools import lru_cache
from typing import Any

from cloudrl.core.metrics.points import STEP_KEYS, Counted, Point
from cloudrl.runner.metrics.numbers import Numbers
from cloudrl.runner.metrics.parser import OnSkip

_STEP_RANKS = {key: rank for rank, key in enumerate(STEP_KEYS)}
_TIME_KEYS = ("timestamp", "_timestamp", "wall_time", "time")
_PADDED_ID = re.compile(r"0\d")


def is_step_key(name: str) -> bool:
    return _step_rank(name) >= 0


@lru_cache(maxsize=4096)
def _step_rank(name: str) -> int:
    return _STEP_RANKS.get(name.lower().replace(" ", "_"), -1)


class Rows:
    def __init__(self, on_skip: OnSkip) -> None:
        self._on_skip = on_skip
        self.count = 0
        self.numbers = Numbers(on_skip)
        self._last_step: int | None = None

    def points(
        self, where: str, numbers: dict[str, float], kind: type[Point] | None = None
    ) -> list[Point]:
        self.count += 1
        step_key = min(filter(is_step_key, numbers), key=_step_rank, default=None)
        time_key = next((key for key in _TIME_KEYS if _is_unix_time(numbers.get(key, 0))), None)
        if step_key is not None:
            if not abs(numbers[step_key]) < 2**63:
                self._on_skip(where, "skipped a row whose step is out of range", step_key)
                return []
            self._last_step = int(numbers[step_key])
        # A closing summary after step 50,000 belongs there, not at step 12 for being row 12.
        step = self.count if self._last_step is None else self._last_step
        when = time.time() if time_key is None else numbers[time_key]
        is_call_count = step_key == "_step" and step == self.count - 1  # W&B's, if it is given none
        kind = kind or (Counted if self._last_step is None or is_call_count else Point)
        return [
            kind(name, step, value, when)
            for name, value in numbers.items()
            if name != step_key and name != time_key
        ]

    def points_of_object(self, where: str, row: dict[str, Any]) -> list[Point]:
        """Returns the points of a JSON object whose integers were decoded as floats."""
        return self.points(where, self._flatten(where, row, ""))

    def _flatten(self, where: str, row: dict[str, Any], prefix: str) -> dict[str, float]:
        numbers = {}
        for key, value in row.items():
            # JSON can spell half a surrogate pair, which nothing downstream could print.
            name = prefix + (key if key.isascii() else key.encode(errors="replace").decode())
            if isinstance(value, (float, bool)):
                numbers[name] = float(value)
            elif isinstance(value, dict) and name != "config":
                numbers.update(self._flatten(where, value, name + "/"))
            elif isinstance(value, str) and not _PADDED_ID.match(value):
                # `default=str` writes NumPy's and PyTorch's numbers so.
                number = self.numbers.read(value.strip(), is_step_key(name))
                if number is not None:
                    numbers[name] = number
        return numbers


def _is_unix_time(value: float) -> bool:
    """Tells a date from a duration, which goes by the same names."""
    return 1e9 <= value < 1e10
