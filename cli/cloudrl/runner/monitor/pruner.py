"""Checks a run against its pruning cutoffs, so that it is pruned even with no controller alive."""

from __future__ import annotations

from cloudrl.core.metrics.points import Counted, Point
from cloudrl.core.metrics.writers import is_named
from cloudrl.core.pruning import Pruning, value_at


class Pruner:
    def __init__(self, rule: Pruning | None) -> None:
        self._rule = rule
        self._cutoffs = list(rule.cutoffs) if rule else []
        self._points: dict[str, list[tuple[float, float]]] = {}  # by writer
        self.is_retry = False
        self.reason: str | None = None

    def see(self, writer: str, points: list[Point]) -> None:
        if not (rule := self._rule) or not self._cutoffs or self.reason:
            return
        own = self._points.setdefault(writer, [])
        for point in points:
            # A retry's own count does not say how far training has come.
            is_placed = not (self.is_retry and isinstance(point, Counted))
            if is_placed and is_named(rule.metric, writer, point.metric):
                own.append((len(own) + 1 if rule.counts_points else point.step, point.value))
        while own and self._cutoffs and own[-1][0] >= self._cutoffs[0][0] and not self.reason:
            step, cutoff = self._cutoffs.pop(0)
            value = value_at(own, step, rule.window)
            if value is not None and not rule.passes(value, cutoff):
                where = f"{'point' if rule.counts_points else 'step'} {step:,.0f}"
                self.reason = (
                    f"{rule.metric} was {value:.4g} at {where}, and {cutoff:.4g} was needed"
                )
