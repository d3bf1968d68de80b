"""Reads curves from a run's summary, and any range of their exact points from its log."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrl.core.store.layout import METRICS
from cloudrl.core.store.manifest import RunFiles, StoredFile, whole_lines
from cloudrl.core.store.metrics import MetricsParser, is_tag_of
from cloudrl.core.store.root import Damaged
from cloudrl.core.store.summarising import Block
from cloudrl.state.parsed_points import loads, packed
from cloudrl.state.spill import Spilled

Columns = NDArray[np.float64]  # a row of steps, one of values and one of the seconds of training

_FIRST_STEP, _LAST_STEP, _SIZE, _LAST_SECONDS, _START, _END = map(
    Block._fields.index, ("first_step", "last_step", "size", "last_seconds", "start", "end")
)


class Summary:
    """Holds the summary of a run whose attempts have `stored` these files of points."""

    def __init__(
        self, files: RunFiles, stored: Sequence[StoredFile], lines: Mapping[str, bytes | None]
    ) -> None:
        self.files, self.stored, self.tags = files, stored, list(lines)
        self._curves: dict[str, Spilled | SummarisedCurve] = {  # a line, until it is asked for
            tag: Spilled(np.frombuffer(line, np.uint8)) for tag, line in lines.items() if line
        }

    @property
    def summarised(self) -> list[str]:
        return list(self._curves)

    def has(self, metric: str | None) -> bool:
        """Returns whether a tag that this metric may come from is summarised."""
        return any(is_tag_of(metric, tag) for tag in self._curves)

    def lacks(self, metric: str | None) -> bool:
        """Returns whether a tag that this metric may come from is not summarised."""
        return any(tag not in self._curves and is_tag_of(metric, tag) for tag in self.tags)

    def curve(self, tag: str) -> "SummarisedCurve":
        found = self._curves[tag]
        if isinstance(found, Spilled):
            data = loads(found.load().tobytes())
            found = self._curves[tag] = SummarisedCurve(self.files, self.stored, tag, data)
        return found


class SummarisedCurve:
    """Gives any range of a curve's points, and reads none from the store twice.

    A short curve has no `blocks`, as its summary holds all its points.
    """

    def __init__(
        self, files: RunFiles, stored: Sequence[StoredFile], tag: str, data: dict[str, Any]
    ) -> None:
        self._files, self._stored, self._tag = files, stored, tag
        self._head = Spilled(np.array(data.get("points") or data["head"], float))
        self._tail = Spilled(np.array(data["tail"], float)) if "tail" in data else self._head
        self.blocks: Spilled | None = None  # a row for each field of a Block
        self.size: int = self._head.shape[1]
        if "blocks" in data:
            blocks = np.array(data["blocks"], float).T
            self.blocks, self.size = Spilled(blocks), int(blocks[_SIZE].sum())
        self.pace: list[float] | None = data.get("pace")  # steps with numbers, and how far apart
        self._logs = {(attempt, writer): rest for attempt, writer, *rest in data.get("logs", ())}
        self._read: list[tuple[int, Spilled]] = []  # ranges of points, each with its first's number
        self._lock = threading.Lock()

    @property
    def tail_size(self) -> int:
        """Returns how many of the last points the summary itself holds."""
        return int(self._tail.shape[1])

    @property
    def is_remote(self) -> bool:
        return self._files.backend.local_path("") is None

    def columns(self, start: int, stop: int) -> Columns:
        """Returns the points with these numbers. Raises Damaged if the log has changed."""
        tail = self.size - self._tail.shape[1]
        if stop <= self._head.shape[1]:
            return self._head.load(start, stop)
        if start >= tail:
            return self._tail.load(start - tail, stop - tail)
        with self._lock:
            parts = self._parts(start, stop)
            if sum(part.shape[1] for part in parts) < stop - start:
                self._read_missing(start, stop)
                parts = self._parts(start, stop)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _parts(self, start: int, stop: int) -> list[Columns]:
        return [
            points.load(max(start - first, 0), stop - first)
            for first, points in self._read
            if first < stop and start < first + points.shape[1]
        ]

    def _read_missing(self, start: int, stop: int) -> None:
        assert self.blocks
        blocks = self.blocks.load()
        edges = np.append(0, blocks[_SIZE].cumsum()).astype(int)
        is_missing = (edges[:-1] < stop) & (edges[1:] > start)
        for first, points in self._read:
            is_missing &= (edges[:-1] < first) | (edges[:-1] >= first + points.shape[1])
        for is_wanted, alike in groupby(range(len(is_missing)), is_missing.__getitem__):
            if is_wanted:
                numbers = list(alike)
                found = self._points_of(blocks[:, numbers])
                earlier = blocks[_LAST_SECONDS, numbers[0] - 1] if numbers[0] else -np.inf
                found[2] = np.maximum.accumulate(found[2]).clip(earlier)
                self._read.append((int(edges[numbers[0]]), Spilled(found)))
                self._read.sort(key=lambda each: each[0])

    def _points_of(self, blocks: NDArray[np.float64]) -> Columns:
        logs = {origin: bytearray() for origin in self._logs}
        parser = MetricsParser(self._files, loads=loads)
        for attempt, line in self._lines(int(blocks[_START].min()), int(blocks[_END].max())):
            if parser.tag_of(line) in (None, self._tag):
                with parser.reporting_damage(attempt):
                    source, lists, _ = parser.parse(attempt, line)
                    if source.tag == self._tag and (source.attempt, source.writer) in logs:
                        logs[source.attempt, source.writer] += packed(lists)
        parts = []
        for origin, (last_step, shift) in self._logs.items():
            rows = np.frombuffer(logs[origin]).reshape(-1, 3)
            start, end = blocks[_FIRST_STEP, 0], min(last_step, blocks[_LAST_STEP, -1])
            rows[:, 2] += shift
            parts.append(rows[(rows[:, 0] >= start) & (rows[:, 0] <= end)].T)
        found = np.hstack(parts)
        if found.shape[1] != blocks[_SIZE].sum():
            raise self._changed(len(self._stored))
        return found

    def _lines(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        for attempt, file in enumerate(self._stored, 1):
            if not self.is_remote and self._files.record(attempt, METRICS) != file:
                raise self._changed(attempt)  # a rerun's lines may lie just where these did
            chunks = self._files.between(file, start, end)
            yield from ((attempt, line) for line in whole_lines(chunks))
            start, end = start - file.size, end - file.size

    def _changed(self, attempt: int) -> Damaged:
        url = self._files.backend.url(self._files.key(f"{attempt}/{METRICS}"))
        return Damaged(f"{url} changed while it was read. Try again.")
