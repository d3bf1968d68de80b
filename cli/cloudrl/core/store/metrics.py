"""Writes and parses `metrics.jsonl`, in which an attempt stores the points of all its logs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from cloudrl.core.metrics.files import MONITOR, WANDB, format_of, known_format
from cloudrl.core.metrics.points import Counted, Late, Point, Recounted, Segment, by_metric
from cloudrl.core.metrics.seeds import SEED, seeds_of
from cloudrl.core.records import encode, json_number
from cloudrl.core.store.layout import METRICS
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.root import Damaged

Decoded = TypeVar("Decoded")

_KINDS: dict[str, type[Point]] = {
    "logged": Point,
    "late": Late,
    "counted": Counted,
    "recounted": Recounted,
}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
_SAYS = b'"steps_are"'
_PLAIN_TAG = re.compile(rb'\{"metric":"([ !#-\[\]-~]*)",')  # one that JSON spells as it is


def as_lines(writer: str, points: Iterable[Point], recovered_for: int | None = None) -> bytes:
    """Encodes points, one line a metric. `recovered_for` is the attempt that wrote them.

    If their rows name seeds, `seeds` has one for each point, or the one that all share.
    """
    origin: dict[str, Any] = {"file": writer}
    if recovered_for:
        origin["attempt"] = recovered_for
    points = list(points)
    metrics = by_metric(points)
    seeds = dict(zip(map(id, points), seeds_of(points))) if SEED in metrics else {}

    def named(series: list[Point]) -> dict[str, Any]:
        own = [seeds[id(point)] for point in series]
        return {"seeds": own[:1] if len(set(own)) == 1 else own}

    lines = (
        {
            "metric": metric,
            "steps": [point.step for point in series],
            "values": [json_number(point.value) for point in series],
            "times": [json_number(round(point.time, 3)) for point in series],
            "steps_are": _KIND_NAMES[kind],
            **(named(series) if seeds else {}),
            **origin,
        }
        for metric, own in metrics.items()
        for kind, series in ((kind, list(alike)) for kind, alike in groupby(own, type))
    )
    return b"".join(encode(line) + b"\n" for line in lines)


class Source(NamedTuple):
    """Says where a line's points came from, and whether their steps were logged or counted."""

    tag: str
    attempt: int
    writer: str
    kind: type[Point]

    def segment(self, rows: Iterable[Iterable[Any]]) -> Segment:
        """Makes points from rows of a step, a value and a time."""
        tag, attempt, writer, kind = self
        return Segment(attempt, writer, [kind(tag, int(s), float(v), float(t)) for s, v, t in rows])


def is_tag_of(name: str | None, tag: str) -> bool:
    """Returns whether a metric may come from this tag, as `eval/return` may from `return`."""
    return name is None or f"/{name}".endswith(f"/{tag}")


class _ReportingDamage:
    """Turns what a malformed line raises into Damaged."""

    def __init__(self, files: RunFiles, attempt: int) -> None:
        self._files, self._attempt = files, attempt

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, (ValueError, KeyError, TypeError, AttributeError)):
            url = self._files.backend.url(self._files.key(f"{self._attempt}/{METRICS}"))
            raise Damaged.at(url, error) from error


class MetricsParser:
    """Parses a run's stored lines. Each call of `read` continues where the last one stopped.

    It gives the tags that the metric `only` needs, except any that are to be `skipped`.
    """

    def __init__(
        self,
        files: RunFiles,
        only: str | None = None,
        loads: Callable[[bytes], Any] = json.loads,
        skipped: Collection[str] = (),
    ) -> None:
        self._files, self._only, self._loads, self._skipped = files, only, loads, set(skipped)
        self._attempt, self._offset = 1, 0
        self._is_counted: dict[tuple[int, str], bool] = {}  # by attempt and writer
        self._last_rows: dict[str, int] = {}  # of each file whose steps may be row numbers

    def read(
        self,
        attempts: int,
        decode: Callable[[Source, list[list[Any]], list[Any]], Decoded],
        stored: Sequence[StoredFile] | None = None,
    ) -> Iterator[Decoded]:
        """Yields `decode(source, [steps, values, times], seeds)` for new lines. Raises Damaged."""
        for attempt in range(self._attempt, attempts + 1):
            if attempt > self._attempt:
                self._attempt, self._offset = attempt, 0
            file = stored[attempt - 1] if stored else None
            for line in self._files.lines(attempt, METRICS, self._offset, file):
                # An older line, which does not say what its steps are, bears on those after it.
                if not (self._skipped and self.tag_of(line) in self._skipped and _SAYS in line):
                    with self.reporting_damage(attempt):
                        source, lists, seeds = self.parse(attempt, line)
                        if is_tag_of(self._only, source.tag) and source.tag not in self._skipped:
                            yield decode(source, lists, seeds)
                self._offset += len(line) + 1

    @staticmethod
    def tag_of(line: bytes) -> str | None:
        """Returns a line's tag if that can be told without parsing it."""
        found = _PLAIN_TAG.match(line)
        return found[1].decode() if found else None

    def reporting_damage(self, attempt: int) -> _ReportingDamage:
        return _ReportingDamage(self._files, attempt)

    def parse(self, attempt: int, line: bytes) -> tuple[Source, list[list[Any]], list[Any]]:
        """Returns a line's source, its steps, values and times, and its seeds."""
        data = self._loads(line)
        origin = int(data.get("attempt", attempt)), str(data.get("file", ""))
        tag, kind = str(data["metric"]), self._kind(*origin, data)
        steps, values, times = data["steps"], data["values"], data["times"]
        if not len(steps) == len(values) == len(times) > 0:
            raise ValueError("its lists are empty or differ in length")
        if len(seeds := data.get("seeds", [])) not in (0, 1, len(steps)):
            raise ValueError("its seeds do not fit its points")
        return Source(tag, *origin, kind), [steps, values, times], seeds

    def _kind(self, attempt: int, writer: str, line: dict[str, Any]) -> type[Point]:
        if "steps_are" in line:
            return _KINDS[line["steps_are"]]
        # Older lines do not say. Their steps may be row numbers if they begin where those would.
        known, key = known_format(writer), (attempt, writer)
        if not writer or not line["steps"] or (known and known.has_steps):
            return Point
        if key not in self._is_counted:
            starts = (0 if format_of(writer) == WANDB else 1, self._last_rows.pop(writer, 0) + 1)
            self._is_counted[key] = format_of(writer) == MONITOR or line["steps"][0] in starts
        if not self._is_counted[key]:
            return Point
        self._last_rows[writer] = max(self._last_rows.get(writer, 0), line["steps"][-1])
        return Counted


def stored_segments(files: RunFiles, attempts: int) -> Iterator[Segment]:
    """Yields the lines of a run's first `attempts` as they were stored, without joining them."""
    return MetricsParser(files).read(attempts, lambda source, lists, _: source.segment(zip(*lists)))
