"""Pairs a metric with the direction in which it is better."""

from __future__ import annotations

from typing import Iterable, Literal, NamedTuple

from cloudrl.core.metrics.mode import mode_of
from cloudrl.core.metrics.returns import may_be_return

Mode = Literal["max", "min"]


class Objective(NamedTuple):
    """Says what runs or checkpoints are scored by, as far as the user has chosen."""

    metric: str | None = None  # None is the return
    mode: Mode | None = None  # None leaves it to the metric's name

    @property
    def direction(self) -> Mode:
        return self.mode or mode_of(self.metric or "return") or "max"

    @property
    def maximises(self) -> bool:
        return self.direction == "max"

    @property
    def is_direction_known(self) -> bool:
        return bool(self.mode or mode_of(self.metric or "return"))

    def over(self, others: Iterable[Objective]) -> Objective:
        """Fills in a missing metric or mode from the first of the others that has one."""
        others = list(others)
        metric = next((each.metric for each in (self, *others) if each.metric), None)
        return Objective(metric, self.mode).with_mode_from(others)

    def with_mode_from(self, others: Iterable[Objective]) -> Objective:
        """Takes a missing mode from the first of the others that gives one for the same metric."""
        modes = (each.mode for each in (self, *others) if each.mode and self._is_about(each.metric))
        return Objective(self.metric, next(modes, None))

    def _is_about(self, metric: str | None) -> bool:
        named = [name for name in (self.metric, metric) if name]
        return metric == self.metric or (len(named) == 1 and may_be_return(named[0]))
