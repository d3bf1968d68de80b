"""Turns rows of named numbers into points: finds each row's step and time."""

from __future__ import annotations

import re
import time
from functools import lru_cache
from typing import Any

from cloudrl.model.points import STEP_KEYS, Point
from cloudrl.runner.metrics.parser import OnSkip

_STEP_RANKS = {key: rank for rank, key in enumerate(STEP_KEYS)}
_TIME_KEYS = ("timestamp", "_timestamp", "wall_time", "time")

# What str() makes of a PyTorch or NumPy scalar, which is how many of them reach a CSV file.
_WRAPPED_NUMBER = re.compile(r"(?:tensor|np\.(?:float|u?int)\d+)\(([^,()]+)(?:,.*)?\)")


def is_step_key(name: str) -> bool:
    return _step_rank(name) >= 0


@lru_cache(maxsize=4096)
def _step_rank(name: str) -> int:
    return _STEP_RANKS.get(name.lower().replace(" ", "_"), -1)


def parse_number(text: str) -> float | None:
    wrapped = _WRAPPED_NUMBER.fullmatch(text)
    if wrapped:
        text = wrapped.group(1)
    if not text or "_" in text:  # float() would take the trial id 12345_00000 for a number
        return None
    try:
        return float(text)
    except ValueError:
        return None


class Rows:
    def __init__(self, on_skip: OnSkip) -> None:
        self._on_skip = on_skip
        self.count = 0
        self._last_step: int | None = None

    def points(self, where: str, numbers: dict[str, float]) -> list[Point]:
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
        return [
            Point(name, step, value, when)
            for name, value in numbers.items()
            if name != step_key and name != time_key
        ]

    def points_of_object(self, where: str, row: dict[str, Any]) -> list[Point]:
        """Takes a JSON object whose integers were decoded as floats."""
        return self.points(where, self._flatten(where, row, ""))

    def _flatten(self, where: str, row: dict[str, Any], prefix: str) -> dict[str, float]:
        numbers = {}
        for key, value in row.items():
            # JSON can spell half a surrogate pair, which nothing downstream could print.
            name = prefix + (key if key.isascii() else key.encode(errors="replace").decode())
            if isinstance(value, float):
                numbers[name] = value
            elif isinstance(value, dict) and name != "config":
                numbers.update(self._flatten(where, value, name + "/"))
            elif isinstance(value, str) and (number := parse_number(value)) is not None:
                if is_step_key(name):
                    numbers[name] = number
                elif "." in value:  # digits alone are more likely an id
                    self._on_skip(where, "skipped a number written as a string", name)
        return numbers


def _is_unix_time(value: float) -> bool:
    """Tells a date from a duration, which goes by the same names."""
    return 1e9 <= value < 1e10
