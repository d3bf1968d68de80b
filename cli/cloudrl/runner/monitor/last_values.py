"""Keeps the last value of each metric, by step, whatever the order in which files are read."""

from __future__ import annotations

from operator import attrgetter
from typing import NamedTuple

from cloudrl.model.metric_files import PRIMARY, format_of, preferred, rank_of
from cloudrl.model.points import Point, by_metric
from cloudrl.model.records import AttemptReport, json_number
from cloudrl.model.writers import agree, named_chains

_STEP = attrgetter("step")


class _Extent(NamedTuple):
    first: Point
    last: Point
    size: int


class LastValues:
    def __init__(self, earlier: AttemptReport | None) -> None:
        self._step, self._values = (earlier.step, earlier.metrics) if earlier else (None, {})
        self._secondary = dict.fromkeys(earlier.secondary if earlier else (), True)
        self._extents: dict[str, dict[str, _Extent]] = {}  # by tag and writer

    def see(self, writer: str, points: list[Point]) -> None:
        for tag, new in by_metric(sorted(points, key=_STEP)).items():
            writers = self._extents.setdefault(tag, {})
            so_far = self._secondary.get(tag, tag not in self._values)
            self._secondary[tag] = so_far and rank_of(writer) > PRIMARY
            first, last, size = writers.get(writer, (new[0], new[0], 0))
            first, last = min(first, new[0], key=_STEP), max(new[-1], last, key=_STEP)
            writers[writer] = _Extent(first, last, size + len(new))

    @property
    def secondary(self) -> list[str]:
        """The metrics that no primary format has logged."""
        tags = [tag for tag, is_secondary in self._secondary.items() if is_secondary]
        split = (name for name in self.step_and_metrics()[1] if name not in self._secondary)
        return [*tags, *(name for name in split if name.endswith(tuple(f"/{t}" for t in tags)))]

    def end_attempt(self) -> None:
        self._step, self._values = self.step_and_metrics()
        self._extents = {}

    def step_and_metrics(self) -> tuple[int | None, dict[str, float | str]]:
        """Returns the last step and values. An earlier attempt's stand in for missing ones."""
        lasts: dict[str, Point] = {}
        for tag, every in self._extents.items():
            writers = {name: every[name] for name in preferred(every)}
            lasts[tag] = max((writers[name].last for name in sorted(writers)), key=_STEP)
            own = {name: each for name, each in writers.items() if not _may_lag(name, writers)}
            if not all(agree(each.last.value, lasts[tag].value) for each in own.values()):
                spans = {name: (each.first.step, each.last.step) for name, each in own.items()}
                lasts.update({k: own[c[-1]].last for k, c in named_chains(tag, spans).items()})
        step = max(map(_STEP, lasts.values()), default=self._step)
        return step, {**self._values, **{k: json_number(p.value) for k, p in lasts.items()}}


def _may_lag(writer: str, writers: dict[str, _Extent]) -> bool:
    """Returns whether a file may be a copy in another format that is not yet flushed."""
    first, _, size = writers[writer]
    others = (each for name, each in writers.items() if format_of(name) != format_of(writer))
    return any(size < other.size and agree(first.value, other.first.value) for other in others)
