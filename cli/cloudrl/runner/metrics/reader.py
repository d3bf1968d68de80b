"""Reads what has been added to a run's metric files."""

from __future__ import annotations

import os
from collections import deque
from functools import partial
from typing import Callable, Iterable, Iterator

from cloudrl.model.metric_files import format_of, is_metric_file
from cloudrl.model.points import Point
from cloudrl.runner.metrics.events import EventParser
from cloudrl.runner.metrics.json_lines import JsonParser
from cloudrl.runner.metrics.parser import OnSkip, Parser
from cloudrl.runner.metrics.progress_csv import CsvParser
from cloudrl.runner.metrics.tail import Tail

_PARSERS: dict[str, Callable[[OnSkip], Parser]] = {
    "tfevents": EventParser,
    "metrics.jsonl": JsonParser,
    "result.json": JsonParser,
    "progress.csv": CsvParser,
}


class MetricReader:
    """Follows a folder's metric files. `warn` hears once per file and cause what is skipped."""

    def __init__(self, folder: str, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._warn = warn
        self._files: dict[str, _MetricFile] = {}
        self._is_repeat: dict[tuple[str, str], bool] = {}  # by file and metric
        self._first_formats: dict[tuple[str, str, str], str] = {}

    def skip(self, names: Iterable[str]) -> None:
        """Treats whatever these files hold now as old: it is never reported."""
        for name in filter(is_metric_file, names):
            self._file(name).skip()

    def read(self, names: Iterable[str], final: bool = False) -> Iterator[tuple[str, list[Point]]]:
        """Yields the points added since the last call, in batches, each with its file's name.

        `final` also takes an unterminated line.
        """
        for name in self._each_once(filter(is_metric_file, names)):
            for batch in self._file(name).batches(final):
                repeats = self._repeats(name, batch)
                points = [p for p in batch if p.metric not in repeats] if repeats else batch
                if points:
                    yield name, points

    def _each_once(self, names: Iterable[str]) -> Iterable[str]:
        """Leaves out the links to files that are read under another name."""
        paths = {name: os.path.join(self._folder, name) for name in sorted(names)}
        links = [name for name, path in paths.items() if os.path.islink(path)]
        if not links:
            return paths
        by_target: dict[str, str] = {}
        for name in sorted(paths, key=links.__contains__):
            by_target.setdefault(os.path.realpath(paths[name]), name)
        return by_target.values()

    def _repeats(self, name: str, batch: list[Point]) -> set[str]:
        """The metrics that the same logger has already written in another format."""
        firsts = {point.metric: point for point in reversed(batch)}
        for metric, first in firsts.items():
            if (name, metric) not in self._is_repeat:
                key = (os.path.dirname(name), metric, f"{first.value:.4g}")
                first_format = self._first_formats.setdefault(key, format_of(name))
                self._is_repeat[name, metric] = first_format != format_of(name)
        return {metric for metric in firsts if self._is_repeat[name, metric]}

    def _file(self, name: str) -> _MetricFile:
        if name not in self._files:
            self._files[name] = _MetricFile(self._folder, name, self._warn)
        return self._files[name]


class _MetricFile:
    def __init__(self, folder: str, name: str, warn: Callable[[str], None]) -> None:
        self._name = name
        self._warn = warn
        self._causes_told: set[str] = set()
        self._is_skipping = False
        self._parser = _PARSERS[format_of(name)](self._report)
        self._tail = Tail(os.path.join(folder, name), on_rewrite=self._parser.restart)

    def batches(self, final: bool) -> Iterator[list[Point]]:
        try:
            for chunk in self._tail.new_chunks():
                yield self._parsed(partial(self._parser.feed, chunk))
        except FileNotFoundError:
            pass  # scripts move and delete files; if it comes back, its content decides
        except OSError as error:
            self._report("", "cannot be read", error.strerror or str(error))
        if final:
            yield self._parsed(self._parser.finish)

    def _parsed(self, parse: Callable[[], list[Point]]) -> list[Point]:
        try:
            return parse()
        except Exception as error:  # noqa: BLE001 (one odd file must not hide the others)
            self._report("", "skipped a part that could not be parsed", repr(error))
            return []

    def skip(self) -> None:
        # Old rows are parsed all the same, for the header, the row count and the last step.
        self._is_skipping = True
        deque(self.batches(final=True), maxlen=0)
        self._is_skipping = False

    def _report(self, where: str, cause: str, detail: str = "") -> None:
        if self._is_skipping or cause in self._causes_told:
            return
        self._causes_told.add(cause)
        place = f"{self._name}, {where}" if where else self._name
        self._warn(f"{place}: {cause} ({detail})" if detail else f"{place}: {cause}")
