"""A stop rule, such as `episodic_return >= 475`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from cloudrl.core.metrics.points import STEP_KEYS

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

    def is_met_by(self, values: Sequence[float]) -> bool:
        is_full = len(values) == self.window
        return is_full and COMPARISONS[self.comparison](sum(values) / self.window, self.value)
