"""A run's points, kept up with as they are stored: each byte is fetched and parsed once."""

import json
import os
import struct
import tempfile
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from cloudrl.core.metrics.extents import END, Extent, starts_again
from cloudrl.core.metrics.files import preferred
from cloudrl.core.metrics.merge import placements
from cloudrl.core.metrics.points import Point, Recounted, Segment
from cloudrl.core.records import Run
from cloudrl.core.store.layout import METRICS, ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import StepKinds
from cloudrl.core.store.root import Damaged

Rows = NDArray[np.float64]  # of step, value and time

_BLOCK = 2**14  # bytes of one metric that wait in memory


class Spool:
    """A nameless file for parsed points, since a large study's would fill the memory."""

    def __init__(self) -> None:
        # Held to parse and to read. Threads that took turns mid-way would slow each other.
        self.lock = threading.RLock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` does)

    def put(self, data: bytes | bytearray) -> tuple[int, int]:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(data)
        self._file.flush()
        return len(data), offset

    def get(self, place: tuple[int, int]) -> bytes:
        return os.pread(self._file.fileno(), *place)

    def close(self) -> None:
        with self.lock:
            self._file.close()


class _Written:
    """What one file gave of one tag in one attempt."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._places: list[tuple[int, int]] = []
        self._tail = bytearray()
        self._size = 0
        self.kinds: list[tuple[int, type[Point]]] = []  # of the points from each index on

    def add(self, rows: Rows, kinds: Iterable[tuple[int, type[Point]]]) -> None:
        """`kinds` has the kind of each line that the rows came from, after its length."""
        for size, kind in kinds:
            if not self.kinds or kind is not self.kinds[-1][1]:
                self.kinds.append((self._size, kind))
            self._size += size
        self._tail += rows.tobytes()
        if len(self._tail) >= _BLOCK:
            self._places.append(self._spool.put(self._tail))
            self._tail = bytearray()

    def rows(self) -> Rows:
        data = bytearray().join([*map(self._spool.get, self._places), self._tail])
        return np.frombuffer(data).reshape(-1, 3)

    def points(self, tag: str, rows: Rows) -> list[Point]:
        """Makes points of its rows, or of the first of them."""
        ends = [start for start, _ in self.kinds[1:]] + [len(rows)]
        return [
            kind(tag, int(step), value, time)
            for (start, kind), end in zip(self.kinds, ends, strict=True)
            for step, value, time in rows[start:end].tolist()
        ]


class Feed:
    """Follows one run. `version` grows whenever it has taken in more."""

    def __init__(self, records: ExperimentStore, run: Run, spool: Spool) -> None:
        self.version = 0
        self.damage: Damaged | None = None
        self._records, self._run, self._spool = records, run, spool
        self._files = RunFiles(records, run)
        self._attempt, self._offset = 1, 0
        self._kinds = StepKinds()
        self._claimed: dict[int, float] = {}
        self._written: dict[str, dict[int, dict[str, _Written]]] = {}  # tag, attempt, writer

    @property
    def tags(self) -> list[str]:
        return list(self._written)

    def catch_up(self, attempts: int) -> None:
        """Takes in what the run's first `attempts` have stored since the last call."""
        try:
            for attempt in range(self._attempt, attempts + 1):
                if attempt > self._attempt:
                    self._attempt, self._offset = attempt, 0
                self._read_on()
            self.damage = None
        except Damaged as error:
            self.damage = error

    def series(self, only: str) -> dict[str, Rows]:
        """Gives what `timed_history` does, as arrays and with no read of the store."""
        return {name: curves[0] for name, curves in self.placed_series(only).items()}

    def placed_series(self, only: str) -> dict[str, list[Rows]]:
        """Is to `series` what `placed_history` is to `history`."""
        if self.damage:
            raise self.damage
        with self._spool.lock:
            tags = {tag: self._rows(tag) for tag in self._written if f"/{only}".endswith(f"/{tag}")}
        return {
            name: curves
            for tag, attempts in tags.items()
            for name, curves in self._joined(tag, self._in_training_time(attempts)).items()
            if only in (tag, name)
        }

    def _rows(self, tag: str) -> dict[int, dict[str, Rows]]:
        attempts = self._written[tag].items()
        return {n: {writer: each.rows() for writer, each in own.items()} for n, own in attempts}

    def _segments(self, tag: str, attempts: dict[int, dict[str, Rows]]) -> Iterator[Segment]:
        for attempt, writers in attempts.items():
            for writer, rows in writers.items():
                points = self._written[tag][attempt][writer].points(tag, rows)
                yield Segment(attempt, writer, points)

    def _all_segments(self) -> list[Segment]:
        with self._spool.lock:
            return [each for tag in self._written for each in self._segments(tag, self._rows(tag))]

    def _joined(self, tag: str, attempts: dict[int, dict[str, Rows]]) -> dict[str, list[Rows]]:
        if (rows := self._plainly_joined(tag, attempts)) is not None:
            return {tag: [rows]}
        found = placements(self._segments(tag, attempts), cache(self._all_segments))[tag]
        return {name: list(map(as_rows, curves)) for name, curves in found.items()}

    def _plainly_joined(self, tag: str, attempts: dict[int, dict[str, Rows]]) -> Rows | None:
        """Is quick where each attempt has one log, which goes on from the one before."""
        joined = np.empty((0, 3))
        for attempt, writers in attempts.items():
            writer, *others = preferred(writers)
            rows, written = writers[writer], self._written[tag][attempt][writer]
            is_recounted = any(kind is Recounted for _, kind in written.kinds)
            if others or is_recounted or (rows[1:, 0] < rows[:-1, 0]).any():
                return None
            heads = (Extent.of(written.points(tag, each[:END])) for each in (joined, rows))
            if len(joined) and (len(written.kinds) > 1 or starts_again(*heads)):
                return None
            earlier = joined[joined[:, 0] < rows[0, 0]]
            joined = np.concatenate([earlier, rows]) if len(earlier) else rows
        return joined

    def _read_on(self) -> None:
        attempt, rest = self._attempt, b""
        if attempt not in self._claimed:
            claim = self._records.claimant(self._run, attempt)
            self._claimed[attempt] = claim.started if claim else np.inf
        for chunk in self._files.read(attempt, METRICS, self._offset):
            whole, end, rest = (rest + chunk).rpartition(b"\n")
            if not end:
                continue
            try:
                with self._spool.lock:
                    self._take(whole.split(b"\n"))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                url = self._files.backend.url(self._files.key(f"{attempt}/{METRICS}"))
                raise Damaged.at(url, error) from error
            self._offset += len(whole) + 1

    def _take(self, lines: Iterable[bytes]) -> None:
        """Adds all of these lines, or none."""
        columns: dict[tuple[str, int, str], tuple[bytearray, ...]] = {}
        kinds: dict[tuple[str, int, str], list[tuple[int, type[Point]]]] = {}
        for data in map(_parsed, lines):
            attempt = int(data.get("attempt", self._attempt))
            key = str(data["metric"]), attempt, str(data.get("file", ""))
            if not len(data["steps"]) == len(data["values"]) == len(data["times"]) > 0:
                raise ValueError("its lists are empty or differ in length")
            steps, values, times = columns.setdefault(key, (bytearray(), bytearray(), bytearray()))
            steps += _packed(data["steps"])
            values += _packed(data["values"])
            times += _packed(data["times"])
            kinds.setdefault(key, []).append((len(data["steps"]), self._kinds.of(*key[1:], data)))
        for (tag, attempt, writer), packed in columns.items():
            rows = np.column_stack([np.frombuffer(each) for each in packed])
            writers = self._written.setdefault(tag, {}).setdefault(attempt, {})
            writers.setdefault(writer, _Written(self._spool)).add(rows, kinds[tag, attempt, writer])
        self.version += 1

    def _in_training_time(self, attempts: dict[int, dict[str, Rows]]) -> dict[int, dict[str, Rows]]:
        """Turns times of day into seconds of training, less the waits between attempts."""
        attempts, before = dict(sorted(attempts.items())), 0.0
        for attempt, writers in attempts.items():
            times = [rows[:, 2] for rows in writers.values()]
            began = min(*map(np.min, times), self._claimed.get(attempt, np.inf))
            for each in times:
                each += before - began
            before = max(map(np.max, times))
        return attempts


def _parsed(line: bytes) -> Any:
    try:
        return from_json(line)  # several times as quick on numbers
    except ValueError:
        return json.loads(line)  # which also takes a name with half a surrogate pair


def _packed(numbers: list[Any]) -> bytes:
    try:
        return struct.pack(f"{len(numbers)}d", *numbers)  # twice as quick as NumPy on a list
    except struct.error:  # NaN and infinity are stored as text
        return struct.pack(f"{len(numbers)}d", *map(float, numbers))


def as_rows(points: Iterable[Point]) -> Rows:
    return np.array([point[1:] for point in points], float).reshape(-1, 3)
