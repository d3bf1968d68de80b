"""Ends a run early: it succeeds if it meets any stop rule, and is pruned if it misses a cutoff."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterable

from cloudrl.core.metrics.points import Counted, Point
from cloudrl.core.metrics.writers import chains, is_named, without_digits
from cloudrl.core.pruning import Pruning, value_at
from cloudrl.core.stop_rule import STEP_NAMES, TIME, StopRule

_ERROR = re.compile(r'Traceback|File ".*", line \d|\w(Error|Exception):')


def may_be_crashing(last_lines: Iterable[str]) -> bool:
    """Tells whether a command's last lines show an exception. Only its exit code can say more."""
    return any(map(_ERROR.search, last_lines))


class _Ends:
    """The first and the last window of one file's values."""

    def __init__(self, window: int, first_step: int) -> None:
        self.span = (first_step, first_step)
        self.head: list[float] = []
        self.tail: deque[float] = deque(maxlen=window)

    def add(self, step: int, value: float) -> None:
        self.span = (self.span[0], step)
        self.tail.append(value)
        if len(self.head) != self.tail.maxlen:
            self.head.append(value)

    @property
    def values(self) -> list[float]:
        """Both windows, with a NaN between them, so that no rule is met across the gap."""
        is_whole = len(self.head) != self.tail.maxlen
        return self.head if is_whole else [*self.head, math.nan, *self.tail]


class StopChecker:
    """Checks the rules at every point of each file, so that the order of reading has no effect."""

    def __init__(self, rules: Iterable[StopRule]) -> None:
        self._writers: dict[StopRule, dict[str, _Ends]] = {rule: {} for rule in rules}
        self.met: StopRule | None = None

    def see(self, writer: str, points: list[Point]) -> None:
        names = {p.metric for p in points} if self._writers else ()
        for rule in self._writers:
            tags = {tag for tag in names if is_named(rule.metric, writer, tag)}
            for point in points if tags or rule.metric in STEP_NAMES else ():
                if point.metric in tags:
                    self._add(rule, writer, point.step, point.value)
                elif rule.metric in STEP_NAMES:
                    self._add(rule, writer, point.step, point.step)

    def see_time(self, seconds: float) -> None:
        for rule in self._writers:
            if rule.metric == TIME:
                self._add(rule, "", 0, seconds)

    def check_across_files(self) -> None:
        """Checks the windows that begin in one file and end in the one that continues it."""
        for rule, writers in self._writers.items():
            alike: dict[str, dict[str, tuple[int, int]]] = {}
            for writer, ends in list(writers.items()):
                alike.setdefault(without_digits(writer), {})[writer] = ends.span
            for chain in (chain for spans in alike.values() for chain in chains(spans)):
                values = [value for writer in chain for value in writers[writer].values]
                windows = (values[start : start + rule.window] for start in range(len(values)))
                if len(chain) > 1 and any(map(rule.is_met_by, windows)):
                    self.met = self.met or rule

    def forget(self) -> None:
        """Forgets every point and any rule that was met."""
        self._writers, self.met = {rule: {} for rule in self._writers}, None

    def never_seen(self) -> list[str]:
        """Lists the metrics of the rules for which no point has come."""
        return [rule.metric for rule, writers in self._writers.items() if not writers]

    def _add(self, rule: StopRule, writer: str, step: int, value: float) -> None:
        writers = self._writers[rule]
        if writer not in writers:
            writers[writer] = _Ends(rule.window, step)
        writers[writer].add(step, value)
        if rule.is_met_by(writers[writer].tail):
            self.met = self.met or rule


class Pruner:
    """Checks a run against its cutoffs, so that it is pruned even with no controller alive."""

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
