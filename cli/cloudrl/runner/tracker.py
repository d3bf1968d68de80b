"""Copies the metrics that a script writes, in whatever format, into the attempt's own file."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cloudrl.runner.metrics import MetricReader, Point
from cloudrl.store.records import Report, encode, json_number

_POINTS_PER_WRITE = 10_000


class Tracker:
    def __init__(
        self, path: Path, watchers: Sequence[Callable[[Point], None]], warn: Callable[[str], None]
    ) -> None:
        self._path = path
        self._watchers = watchers
        self._reader = MetricReader(warn)
        self._lock = threading.Lock()
        self._last: dict[str, float | str] = {}
        self._step: int | None = None
        self._earlier = Report("running")

    def continue_from(self, earlier: Report | None, files: Iterable[str]) -> None:
        """What these files hold already is not this attempt's."""
        self._earlier = earlier or self._earlier
        self._reader.skip(files)

    def latest(self) -> tuple[int | None, dict[str, float | str]]:
        """The step and the last values; an earlier attempt's, until this one has its own."""
        with self._lock:
            step = self._earlier.step if self._step is None else self._step
            return step, {**self._earlier.metrics, **self._last}

    def read(self, files: Iterable[str], final: bool = False) -> None:
        with self._lock:
            points = self._reader.read(files, final)
            while batch := list(itertools.islice(points, _POINTS_PER_WRITE)):
                self._record(batch)

    def _record(self, points: list[Point]) -> None:
        by_metric: dict[str, list[Point]] = {}
        for point in points:
            by_metric.setdefault(point.metric, []).append(point)
            for watcher in self._watchers:
                watcher(point)
        self._step = max(self._step or 0, *(point.step for point in points))
        with self._path.open("ab") as stream:
            for metric, series in by_metric.items():
                values = [json_number(point.value) for point in series]
                line = {
                    "metric": metric,
                    "steps": [point.step for point in series],
                    "values": values,
                    "times": [json_number(round(point.time, 3)) for point in series],
                }
                stream.write(encode(line) + b"\n")
                self._last[metric] = values[-1]
