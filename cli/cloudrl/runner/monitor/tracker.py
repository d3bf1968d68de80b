"""Copies the metrics that a script writes, in whatever format, into the attempt's own file."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path
from typing import Callable

from cloudrl.model.points import Point
from cloudrl.model.records import AttemptReport, json_number
from cloudrl.model.writers import named_chains
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.secrets import Secrets
from cloudrl.store.metrics import as_lines

Watcher = Callable[[str, "list[Point]"], None]  # hears a file's name and its new points

_STEP = attrgetter("step")


class Latest:
    """The last value of each metric, by step, whatever the order in which files are read."""

    def __init__(self, earlier: AttemptReport | None = None) -> None:
        self._earlier = earlier or AttemptReport("running")
        self._ends: dict[str, dict[str, tuple[int, Point]]] = {}  # first step and last point

    def see(self, writer: str, points: list[Point]) -> None:
        ordered = sorted(points, key=_STEP)
        firsts = {point.metric: point.step for point in reversed(ordered)}
        for metric, last in {point.metric: point for point in ordered}.items():
            writers = self._ends.setdefault(metric, {})
            first, before = writers.get(writer, (firsts[metric], last))
            writers[writer] = (min(first, firsts[metric]), max(last, before, key=_STEP))

    def step_and_metrics(self) -> tuple[int | None, dict[str, float | str]]:
        """An earlier attempt's stand in until this one has its own."""
        lasts: dict[str, Point] = {}
        for tag, writers in self._ends.items():
            ends = {writer: writers[writer][1] for writer in sorted(writers)}
            lasts[tag] = max(ends.values(), key=_STEP)
            if len({f"{point.value:.4g}" for point in ends.values()}) > 1:
                spans = {writer: (first, last.step) for writer, (first, last) in writers.items()}
                lasts.update({k: ends[chain[-1]] for k, chain in named_chains(tag, spans).items()})
        step = max(map(_STEP, lasts.values()), default=self._earlier.step)
        values = {name: json_number(point.value) for name, point in lasts.items()}
        return step, {**self._earlier.metrics, **values}


class Tracker:
    def __init__(
        self, reader: MetricReader, path: Path, watcher: Watcher, secrets: Secrets
    ) -> None:
        self._reader = reader
        self._path = path
        self._watcher = watcher
        self._secrets = secrets
        self._lock = threading.Lock()
        self._latest = Latest()

    def continue_from(self, earlier: AttemptReport, files: Iterable[str]) -> None:
        """Skips what these files hold already, which is not this attempt's."""
        self._latest = Latest(earlier)
        self._reader.skip(files)

    def step_and_metrics(self) -> tuple[int | None, dict[str, float | str]]:
        with self._lock:
            return self._latest.step_and_metrics()

    def read(self, files: Iterable[str], final: bool = False) -> None:
        with self._lock:
            for batch in self._reader.read(files, final):
                writer, points = self._secrets.hide_in_points(*batch)
                with self._path.open("ab") as stream:
                    stream.write(as_lines(writer, points))
                self._latest.see(writer, points)
                self._watcher(writer, points)
