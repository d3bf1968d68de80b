"""Reads what has been added to a run's metric files."""

from __future__ import annotations

import os
from collections import deque
from functools import lru_cache, partial
from typing import Callable, Iterable, Iterator

from cloudrl.model.metric_files import format_of, is_metric_file
from cloudrl.model.points import Point
from cloudrl.runner.metrics.events import EventParser
from cloudrl.runner.metrics.json_lines import JsonParser
from cloudrl.runner.metrics.parser import Parser
from cloudrl.runner.metrics.progress_csv import CsvParser
from cloudrl.runner.metrics.tail import Tail

_PARSERS: dict[str, type[Parser]] = {
    "tfevents": EventParser,
    "metrics.jsonl": JsonParser,
    "result.json": JsonParser,
    "progress.csv": CsvParser,
}


class MetricReader:
    """A reader of a folder's metric files. `warn` hears what is skipped, once a file and cause."""

    def __init__(self, folder: str, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._file = lru_cache(maxsize=None)(partial(_MetricFile, folder, warn))

    def skip(self, names: Iterable[str]) -> None:
        """Treats whatever these files hold now as old: it is never reported."""
        for name in filter(is_metric_file, names):
            self._file(name).skip()

    def read(self, names: Iterable[str], final: bool = False) -> Iterator[tuple[str, list[Point]]]:
        """Yields the points added since the last call, in batches, each with its file's name.

        `final` also takes an unterminated line.
        """
        for name in self._each_once(filter(is_metric_file, names)):
            for points in filter(None, self._file(name).batches(final)):
                yield name, points

    def _each_once(self, names: Iterable[str]) -> Iterable[str]:
        """Leaves out the links to files that are read under another name."""
        paths = {name: os.path.join(self._folder, name) for name in sorted(names)}
        by_target: dict[str, str] = {}
        for name in sorted(paths, key=lambda name: os.path.islink(paths[name])):
            by_target.setdefault(os.path.realpath(paths[name]), name)
        return by_target.values()


class _MetricFile:
    def __init__(self, folder: str, warn: Callable[[str], None], name: str) -> None:
        self._name = name
        self._warn = warn
        self._causes_seen: set[str] = set()
        self._is_skipping = False
        self._parser = _PARSERS[format_of(name)](self._on_skip)
        self._tail = Tail(os.path.join(folder, name), on_rewrite=self._parser.restart)

    def batches(self, final: bool) -> Iterator[list[Point]]:
        try:
            for chunk in self._tail.new_chunks():
                yield self._parsed(partial(self._parser.feed, chunk))
        except FileNotFoundError:
            pass  # scripts move and delete files; if it comes back, its content decides
        except OSError as error:
            self._on_skip("", "cannot be read", error.strerror or str(error))
        if final:
            yield self._parsed(self._parser.finish)

    def _parsed(self, parse: Callable[[], list[Point]]) -> list[Point]:
        try:
            return parse()
        except Exception as error:  # noqa: BLE001 (one odd file must not hide the others)
            self._on_skip("", "skipped a part that could not be parsed", repr(error))
            return []

    def skip(self) -> None:
        # Old rows are parsed all the same, for the header, the row count and the last step.
        self._is_skipping = True
        deque(self.batches(final=True), maxlen=0)
        self._is_skipping = False

    def _on_skip(self, where: str, cause: str, detail: str = "") -> None:
        if self._is_skipping or cause in self._causes_seen:
            return
        self._causes_seen.add(cause)
        place = f"{self._name}, {where}" if where else self._name
        self._warn(f"{place}: {cause} ({detail})" if detail else f"{place}: {cause}")
