"""Checks stop rules, and notices when their metrics are never reported."""

from __future__ import annotations

from .entry import Unusable, did_you_mean, warn
from .session import RETURN, Row

_PATIENCE = 5  # iterations


def is_met(limits: dict[str, float], row: Row) -> bool:
    return any(metric in row and row[metric] >= limit for metric, limit in limits.items())


class ExpectedMetrics:
    """Warns if one of some metrics never appears, and fails the training if none does."""

    def __init__(self, metrics: list[str], evaluation_interval: int | None) -> None:
        self._metrics = metrics
        self._left = _PATIENCE + (evaluation_interval or 0)
        self._seen: set[str] = set()

    def check(self, row: Row) -> None:
        self._seen.update(row)
        self._left -= 1
        missing = [metric for metric in self._metrics if metric not in self._seen]
        if not missing or self._left > 0:
            return
        news = f"RLlib reports no metric named {', '.join(missing)}."
        news += did_you_mean(missing[0], self._seen)
        # Before an episode has ended and a batch is learnt, most metrics are yet to come.
        is_complete = RETURN in self._seen and any(n.startswith("learners/") for n in self._seen)
        if is_complete and missing == self._metrics:
            raise Unusable(f"{news} Correct the name: as it is, training would never end.")
        if self._left == 0:
            warn(f"{news} What waits for it has had no effect so far.")
