"""Keeps the last value of each metric, by step, whatever the order in which files are read."""

from __future__ import annotations

from functools import reduce
from operator import attrgetter

from cloudrl.core.metrics.extents import Extent, Outline
from cloudrl.core.metrics.files import MONITOR, PRIMARY, format_of, preferred, rank_of
from cloudrl.core.metrics.points import Counted, Point, by_metric
from cloudrl.core.metrics.writers import agree, named_chains, resumptions
from cloudrl.core.records import AttemptReport, json_number

_STEP = attrgetter("step")


class LastValues:
    def __init__(self, earlier: AttemptReport | None) -> None:
        self._step, self._values = (earlier.step, earlier.metrics) if earlier else (None, {})
        self._secondary = dict.fromkeys(earlier.secondary if earlier else (), True)
        self._stepless = list(earlier.stepless or ()) if earlier else []
        self._outlines: dict[str, dict[str, Outline]] = {}  # by tag and writer

    def see(self, writer: str, points: list[Point]) -> None:
        for tag, new in by_metric(points).items():
            writers = self._outlines.setdefault(tag, {})
            so_far = self._secondary.get(tag, tag not in self._values)
            self._secondary[tag] = so_far and rank_of(writer) > PRIMARY
            if writer in writers:
                writers[writer].add(new)
            else:
                writers[writer] = Outline(new)

    @property
    def secondary(self) -> list[str]:
        """The metrics that only secondary formats, such as monitor.csv, have logged."""
        tags = [tag for tag, is_secondary in self._secondary.items() if is_secondary]
        split = (name for name in self.step_and_metrics()[1] if name not in self._secondary)
        return [*tags, *(name for name in split if name.endswith(tuple(f"/{t}" for t in tags)))]

    @property
    def stepless(self) -> list[str]:
        """The metrics whose steps are only row numbers."""
        lasts = self._lasts()
        earlier = (name for name in self._stepless if name not in lasts)
        counted = (name for name, (_, last) in lasts.items() if isinstance(last, Counted))
        return [*earlier, *(name for name in counted if format_of(lasts[name][0]) != MONITOR)]

    def end_attempt(self) -> None:
        self._stepless = self.stepless
        self._step, self._values = self.step_and_metrics()
        self._outlines = {}

    def step_and_metrics(self) -> tuple[int | None, dict[str, float | str]]:
        """Returns the last step and values. An earlier attempt's stand in for missing ones."""
        lasts = {name: last for name, (_, last) in self._lasts().items()}
        step = max(map(_STEP, lasts.values()), default=self._step)
        return step, {**self._values, **{k: json_number(p.value) for k, p in lasts.items()}}

    def _lasts(self) -> dict[str, tuple[str, Point]]:
        """Finds each metric's last point, and its writer."""
        lasts: dict[str, tuple[str, Point]] = {}
        for tag, every in self._outlines.items():
            extents = {name: every[name].extent for name in preferred(every)}
            logs = {
                chain[0]: reduce(Extent.then, map(extents.__getitem__, chain))
                for chain in resumptions(extents).values()
            }
            writer = max(sorted(logs), key=lambda name: logs[name].last.step)
            lasts[tag] = writer, logs[writer].last
            own = {name: each for name, each in logs.items() if not _may_lag(name, logs)}
            if not all(agree(each.last.value, logs[writer].last.value) for each in own.values()):
                spans = {name: (each.first.step, each.last.step) for name, each in own.items()}
                for name, chain in named_chains(tag, spans).items():
                    lasts[name] = chain[-1], own[chain[-1]].last
        return lasts


def _may_lag(writer: str, logs: dict[str, Extent]) -> bool:
    """Tells whether a file may be a copy of another one, with its last points not yet flushed."""
    own = logs[writer]
    start = [(point.step, point.value) for point in own.head]
    varies = len({value for _, value in start}) > 1
    return any(
        agree(own.first.value, other.first.value)
        if format_of(name) != format_of(writer)
        else varies and start == [(point.step, point.value) for point in other.head[: len(start)]]
        for name, other in logs.items()
        if own.size < other.size
    )
