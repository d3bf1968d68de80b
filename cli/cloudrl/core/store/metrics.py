"""The file in which an attempt records its points, whatever format the script wrote them in."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from cloudrl.core.metrics.files import MONITOR, WANDB, format_of, known_format
from cloudrl.core.metrics.points import Counted, Point, Recounted, Segment, by_metric
from cloudrl.core.records import encode, json_number
from cloudrl.core.store.layout import METRICS
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.root import Damaged

_KINDS: dict[str, type[Point]] = {"logged": Point, "counted": Counted, "recounted": Recounted}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}


def as_lines(writer: str, points: Iterable[Point], recovered_for: int | None = None) -> bytes:
    """Encodes points as a line a metric. `recovered_for` is the attempt that wrote them."""
    origin: dict[str, Any] = {"file": writer}
    if recovered_for:
        origin["attempt"] = recovered_for
    lines = (
        {
            "metric": metric,
            "steps": [point.step for point in series],
            "values": [json_number(point.value) for point in series],
            "times": [json_number(round(point.time, 3)) for point in series],
            "steps_are": _KIND_NAMES[kind],
            **origin,
        }
        for metric, own in by_metric(points).items()
        for kind, series in ((kind, list(alike)) for kind, alike in groupby(own, type))
    )
    return b"".join(encode(line) + b"\n" for line in lines)


class StepKinds:
    """Tells how the steps of each of a run's lines came about, if it is shown them all in order.

    Older lines do not say. Their steps may be row numbers if they begin where those would.
    """

    def __init__(self) -> None:
        self._is_counted: dict[tuple[int, str], bool] = {}  # by attempt and writer
        self._rows: dict[str, int] = {}  # the last row of each file that may count them

    def of(self, attempt: int, writer: str, line: dict[str, Any]) -> type[Point]:
        if "steps_are" in line:
            return _KINDS[line["steps_are"]]
        known, key = known_format(writer), (attempt, writer)
        if not writer or not line["steps"] or (known and known.has_steps):
            return Point
        if key not in self._is_counted:
            starts = (0 if format_of(writer) == WANDB else 1, self._rows.pop(writer, 0) + 1)
            self._is_counted[key] = format_of(writer) == MONITOR or line["steps"][0] in starts
        if not self._is_counted[key]:
            return Point
        self._rows[writer] = max(self._rows.get(writer, 0), line["steps"][-1])
        return Counted


def stored_segments(files: RunFiles, attempts: int, only: str | None = None) -> Iterator[Segment]:
    """Reads what a run's first `attempts` recorded, of every tag or of those that end `only`."""
    kinds = StepKinds()
    for attempt in range(1, attempts + 1):
        for line in files.lines(attempt, METRICS):
            try:
                data = json.loads(line)
                origin = int(data.get("attempt", attempt)), str(data.get("file", ""))
                kind = kinds.of(*origin, data)
                if only is None or f"/{only}".endswith(f"/{data['metric']}"):
                    yield Segment(*origin, _points(kind, data))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                url = files.backend.url(files.key(f"{attempt}/{METRICS}"))
                raise Damaged.at(url, error) from error


def _points(kind: type[Point], data: dict[str, Any]) -> list[Point]:
    tag, steps, values, times = (data[key] for key in ("metric", "steps", "values", "times"))
    if not len(steps) == len(values) == len(times) > 0:
        raise ValueError("its lists are empty or differ in length")
    return [kind(tag, int(s), float(v), float(t)) for s, v, t in zip(steps, values, times)]
