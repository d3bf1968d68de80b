"""The cutoffs of a search: the values that a run must reach by given steps, or be pruned."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Iterable, Sequence


@dataclass(frozen=True)
class Pruning:
    metric: str
    maximise: bool
    cutoffs: list[list[float]]  # a step and a value, in order of step
    window: float  # the steps before a cutoff whose points are averaged
    counts_points: bool = False  # a point's number stands for its step

    def passes(self, value: float, cutoff: float) -> bool:
        return value >= cutoff if self.maximise else value <= cutoff


def value_at(points: Iterable[Sequence[float]], step: float, window: float) -> float | None:
    """Averages (step, value) pairs over the window, up to the first that reaches the step.

    Returns None if none does yet, or if they begin past it, as a resumed attempt's may.
    """
    values, has_begun = [], False
    for own_step, value in points:
        has_begun = has_begun or own_step <= step
        if own_step > step - window:
            values.append(value)
        if own_step >= step:
            is_finite = all(map(math.isfinite, values))
            return None if not has_begun else sum(values) / len(values) if is_finite else math.nan
    return None
