"""Stop rules: a run that meets any one of them has succeeded."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from cloudrl.runner.metrics import STEP_KEYS, Point

TIME = "time"
STEP_NAMES = frozenset(key for key in STEP_KEYS if "step" in key.lower())
COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True)
class StopRule:
    metric: str
    comparison: str
    value: float
    window: int

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {self.value:.10g}"


class StopWatch:
    """Checks the rules at every point, so the outcome does not depend on when files are read."""

    def __init__(self, rules: Iterable[StopRule]) -> None:
        self._windows: dict[StopRule, deque[float]] = {
            rule: deque(maxlen=rule.window) for rule in rules
        }
        self.met: StopRule | None = None

    def see(self, point: Point) -> None:
        for rule in self._windows:
            if rule.metric == point.metric:
                self._add(rule, point.value)
            elif rule.metric in STEP_NAMES:
                self._add(rule, point.step)

    def see_time(self, seconds: float) -> None:
        for rule in self._windows:
            if rule.metric == TIME:
                self._add(rule, seconds)

    def never_seen(self) -> list[str]:
        return [rule.metric for rule, window in self._windows.items() if not window]

    def _add(self, rule: StopRule, value: float) -> None:
        window = self._windows[rule]
        window.append(value)
        if self.met is None and len(window) == rule.window:
            mean = sum(window) / rule.window
            if COMPARISONS[rule.comparison](mean, rule.value):
                self.met = rule
