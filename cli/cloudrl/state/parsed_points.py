"""Parses the lines of a run's points as they are stored, and joins them into curves."""

import json
import logging
import struct
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from pydantic_core import from_json

from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.files import preferred
from cloudrl.core.metrics.points import Point, Segment
from cloudrl.core.metrics.seeds import SEED
from cloudrl.core.metrics.writers import placements
from cloudrl.core.records import Claim
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.metrics import MetricsParser, Source, is_tag_of
from cloudrl.core.store.root import Damaged
from cloudrl.core.store.simple_logs import by_attempt, kept_counts, time_shifts
from cloudrl.state.inner_seeds import Rows, mean_curve, split
from cloudrl.state.spill import Buffer

log = logging.getLogger(__name__)

_HELD_IN_UPDATE, _HELD = 2**18, 2**11  # bytes of one source that may stay in memory
_LINE = struct.Struct("2I")  # the number of a line's source, and how many points the line has


class ParsedPoints:
    """Holds the points of one run, as `RunPoints` describes them, but for any `skipped` tags."""

    def __init__(
        self,
        files: RunFiles,
        only: str | None = None,
        claim_of: Callable[[int], Claim | None] | None = None,
        skipped: Collection[str] = (),
    ) -> None:
        self.version = 0  # which grows with each line that is read
        self.damage: Damaged | None = None
        self._files, self._claim_of, self._is_partial = files, claim_of, bool(only or skipped)
        self._parser = MetricsParser(files, only, loads, skipped)
        # What is read already can be used while the store is slow to give the rest.
        self._lock, self._updating = threading.RLock(), threading.Lock()
        self._started: dict[int, float] = {}  # by attempt
        self._sources: dict[Source, tuple[int, Buffer]] = {}  # the number and the rows of each
        self._lines = Buffer()
        self._counts: Counter[Source] = Counter()  # of the rows
        self._seeds: dict[Source, Buffer] = {}  # stretches of rows: the first, how many, the seed
        self._first_seeds: dict[tuple[str, int], float] = {}  # by tag and attempt
        self._with_seeds: set[str] = set()  # the tags for which one attempt has named several

    @property
    def tags(self) -> list[str]:
        with self._lock:
            return list(dict.fromkeys(source.tag for source in self._sources))

    def update(self, attempts: int, stored: Sequence[StoredFile] | None = None) -> "ParsedPoints":
        """Reads what the first `attempts` have stored since the last call, and returns itself."""
        with self._updating:
            for attempt in range(len(self._started) + 1, attempts + 1):
                self._started[attempt] = self._start_of(attempt)
            try:
                for line in self._parser.read(attempts, _decoded, stored):
                    self._add(*line)
                self.damage = None
            except Damaged as error:
                self.damage = error
        with self._lock:
            for buffer in (
                self._lines,
                *self._seeds.values(),
                *(it for _, it in self._sources.values()),
            ):
                buffer.spill(_HELD)
        return self

    def placements(self, only: str | None = None, timed: bool = False) -> dict[str, list[Rows]]:
        if self.damage:
            raise self.damage
        found: dict[str, list[Rows]] = {}
        with self._lock:
            rows, all_segments = self._rows(only), cache(self._all_segments)
            if timed:
                self._to_training_time(rows)
            for tag, sources in group_by(rows, lambda source: source.tag).items():
                own = {source: rows[source] for source in sources}
                if seeds := self._split(tag, own, is_stated=False):
                    metrics = {tag: [mean_curve(seeds.values())]}
                elif (joined := _join_simple_logs(own)) is not None:
                    metrics = {tag: [joined]}
                else:
                    placed = placements(self._segments(own), all_segments)[tag].items()
                    metrics = {name: list(map(_as_rows, curves)) for name, curves in placed}
                found |= {name: each for name, each in metrics.items() if only in (None, tag, name)}
        return found

    def by_seed(
        self, only: str | None, timed: bool = False, is_stated: bool = False
    ) -> dict[str, dict[str, Rows]]:
        with self._lock:
            rows = self._rows(only) if self._with_seeds else {}
            if timed:
                self._to_training_time(rows)
            tags = group_by(rows, lambda source: source.tag).items()
            found = {
                tag: self._split(tag, {source: rows[source] for source in own}, is_stated)
                for tag, own in tags
                if only in (None, tag) and tag != SEED
            }
        return {tag: curves for tag, curves in found.items() if curves}

    def _split(self, tag: str, rows: dict[Source, Rows], is_stated: bool) -> dict[str, Rows]:
        if tag not in self._with_seeds:
            return {}
        logs = {}
        for _, sources in by_attempt(rows):
            writers = preferred(source.writer for source in sources)
            for source in (source for source in sources if source.writer in writers):
                seeds = np.full(len(rows[source]), np.nan)
                if source in self._seeds:
                    first, count, seed = np.frombuffer(self._seeds[source].copy()).reshape(-1, 3).T
                    lengths = count.astype(int)
                    starts = np.repeat(first.astype(int) - lengths.cumsum() + lengths, lengths)
                    seeds[starts + np.arange(len(starts))] = np.repeat(seed, lengths)
                logs[source] = rows[source], seeds
        return split(logs, is_stated)

    def _start_of(self, attempt: int) -> float:
        try:
            claim = self._claim_of(attempt) if self._claim_of else None
        except Damaged as error:  # no score depends on it, so the run is not left out
            log.warning("%s", error)
            return np.inf
        return claim.started if claim else np.inf

    def _add(self, source: Source, count: int, data: bytes, seeds: Rows) -> None:
        with self._lock:
            if source not in self._sources:
                self._sources[source] = len(self._sources), Buffer()
            number, rows = self._sources[source]
            rows.tail += data
            self._lines.tail += _LINE.pack(number, count)
            self.version += 1
            rows.spill(_HELD_IN_UPDATE)
            if len(named := seeds[~np.isnan(seeds)] if len(seeds) else seeds):
                first = self._first_seeds.setdefault((source.tag, source.attempt), named[0])
                self._with_seeds |= {source.tag} if (named != first).any() else set()
                starts = self._counts[source] + np.arange(len(seeds))
                stretches = np.column_stack([starts, [count // len(seeds)] * len(seeds), seeds])
                self._seeds.setdefault(source, Buffer()).tail += stretches.tobytes()
            self._counts[source] += count

    def _rows(self, only: str | None) -> dict[Source, Rows]:
        wanted = (each for each in self._sources if is_tag_of(only, each.tag))
        return {s: np.frombuffer(self._sources[s][1].copy()).reshape(-1, 3) for s in wanted}

    def _segments(self, rows: dict[Source, Rows]) -> Iterator[Segment]:
        """Yields these rows as the lines that they were stored in, in the order of those."""
        sources = {self._sources[source][0]: source for source in rows}
        lines, ends = np.frombuffer(self._lines.copy(), "I").reshape(-1, 2), dict.fromkeys(rows, 0)
        for number, count in lines[np.isin(lines[:, 0], list(sources))].tolist():
            source = sources[number]
            ends[source] += count
            yield source.segment(rows[source][ends[source] - count : ends[source]].tolist())

    def _all_segments(self) -> list[Segment]:
        whole = ParsedPoints(self._files).update(len(self._started)) if self._is_partial else self
        if whole.damage:
            raise whole.damage
        return list(whole._segments(whole._rows(None)))

    def _to_training_time(self, rows: dict[Source, Rows]) -> None:
        times = {source: own[:, 2] for source, own in rows.items()}
        spans = {source: (np.fmin.reduce(it), np.fmax.reduce(it)) for source, it in times.items()}
        shifts = time_shifts(spans, self._started)
        for source, each in times.items():
            each += shifts[source.attempt]


def _join_simple_logs(rows: dict[Source, Rows]) -> Rows | None:
    steps = {source: own[:, 0] for source, own in rows.items()}
    kept = kept_counts(steps, lambda each: not (each[1:] < each[:-1]).any())
    if kept is None:
        return None
    parts = [rows[source][:count] for source, count in kept.items()]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def loads(line: bytes) -> Any:
    try:
        return from_json(line)  # several times as quick on numbers
    except ValueError:
        return json.loads(line)  # which also takes a name with half a surrogate pair


def packed(lists: list[list[Any]]) -> bytes:
    """Packs a line's steps, values and times as rows of three doubles."""
    numbers: list[Any] = [0] * (3 * len(lists[0]))
    numbers[0::3], numbers[1::3], numbers[2::3] = lists
    try:
        return struct.pack(f"{len(numbers)}d", *numbers)  # twice as quick as NumPy
    except struct.error:  # NaN and infinity are stored as text
        return struct.pack(f"{len(numbers)}d", *map(float, numbers))


def _decoded(
    source: Source, lists: list[list[Any]], seeds: list[Any]
) -> tuple[Source, int, bytes, Rows]:
    return source, len(lists[0]), packed(lists), np.array(seeds, float)


def _as_rows(points: list[Point]) -> Rows:
    return np.array([point[1:] for point in points], float).reshape(-1, 3)
