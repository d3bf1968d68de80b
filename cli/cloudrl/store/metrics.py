"""The file in which an attempt records its points, whatever format the script wrote them in."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from cloudrl.model.points import Point, Segment, by_metric
from cloudrl.model.records import encode, json_number
from cloudrl.store.layout import METRICS
from cloudrl.store.manifest import RunFiles
from cloudrl.store.root import Damaged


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
            **origin,
        }
        for metric, series in by_metric(points).items()
    )
    return b"".join(encode(line) + b"\n" for line in lines)


def stored_segments(files: RunFiles, attempts: int, only: str | None = None) -> Iterator[Segment]:
    """Reads what a run's first `attempts` recorded, of every tag or of those that end `only`."""
    for attempt in range(1, attempts + 1):
        for line in files.lines(attempt, METRICS):
            try:
                data = json.loads(line)
                if only is None or f"/{only}".endswith(f"/{data['metric']}"):
                    writer = str(data.get("file", ""))
                    yield Segment(int(data.get("attempt", attempt)), writer, _points(data))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                url = files.backend.url(files.key(f"{attempt}/{METRICS}"))
                raise Damaged.at(url, error) from error


def _points(data: dict[str, Any]) -> list[Point]:
    tag, steps, values, times = (data[key] for key in ("metric", "steps", "values", "times"))
    if not len(steps) == len(values) == len(times) > 0:
        raise ValueError("its lists are empty or differ in length")
    return [Point(tag, int(s), float(v), float(t)) for s, v, t in zip(steps, values, times)]
