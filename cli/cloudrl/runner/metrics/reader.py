"""Reads what has been added to a run's metric files."""

from __future__ import annotations

from collections import deque
from typing import Callable, Iterable, Iterator

from cloudrl.runner.metrics.events import EventParser
from cloudrl.runner.metrics.json_lines import JsonParser
from cloudrl.runner.metrics.parser import Parser, Point, Report
from cloudrl.runner.metrics.progress_csv import CsvParser
from cloudrl.runner.metrics.tail import Tail

_PARSERS: dict[str, Callable[[Report], Parser]] = {
    "tfevents": EventParser,
    "metrics.jsonl": JsonParser,
    "result.json": JsonParser,
    "progress.csv": CsvParser,
}


def is_metric_file(name: str) -> bool:
    return _format_of(name) in _PARSERS


def _format_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return "tfevents" if "tfevents" in name else name


class MetricReader:
    """Follows the metric files of one run. `warn` hears once per file and cause what is skipped."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._files: dict[str, _MetricFile] = {}
        self._format_of_metric: dict[str, str] = {}
        self._undelivered: deque[Point] = deque()

    def skip(self, paths: Iterable[str]) -> None:
        """Treats whatever these files hold now as old: it is never reported."""
        for file in self._open(paths):
            file.skip()

    def read(self, paths: Iterable[str], final: bool = False) -> Iterator[Point]:
        """Yields the points added since the last call; `final` also takes an unterminated line.

        A caller that stops early gets the rest from its next call.
        """
        yield from self._deliver()
        # Scripts log one metric in several formats; the first to carry its name keeps it.
        claim = self._format_of_metric.setdefault
        for file in self._open(paths):
            for batch in file.batches(final):
                self._undelivered.extend(
                    [point for point in batch if claim(point.metric, file.format) == file.format]
                )
                yield from self._deliver()

    def _deliver(self) -> Iterator[Point]:
        while self._undelivered:
            yield self._undelivered.popleft()

    def _open(self, paths: Iterable[str]) -> Iterator[_MetricFile]:
        for path in filter(is_metric_file, paths):
            if path not in self._files:
                self._files[path] = _MetricFile(path, self._warn)
            yield self._files[path]


class _MetricFile:
    def __init__(self, path: str, warn: Callable[[str], None]) -> None:
        self.format = _format_of(path)
        self._path = path
        self._warn = warn
        self._causes_told: set[str] = set()
        self._is_skipping = False
        self._parser = _PARSERS[self.format](self._report)
        self._tail = Tail(path, on_rewrite=self._parser.restart)

    def batches(self, final: bool) -> Iterator[list[Point]]:
        try:
            for chunk in self._tail.new_chunks():
                yield self._parser.feed(chunk)
        except FileNotFoundError:
            pass  # scripts move and delete files; if it comes back, its content decides
        except OSError as error:
            self._report("", "cannot be read", error.strerror or str(error))
        if final:
            yield self._parser.finish()

    def skip(self) -> None:
        # Old rows are parsed all the same, for the header, the row count and the last step.
        self._is_skipping = True
        deque(self.batches(final=True), maxlen=0)
        self._is_skipping = False

    def _report(self, where: str, cause: str, detail: str = "") -> None:
        if self._is_skipping or cause in self._causes_told:
            return
        self._causes_told.add(cause)
        place = f"{self._path}, {where}" if where else self._path
        self._warn(f"{place}: {cause} ({detail})" if detail else f"{place}: {cause}")
