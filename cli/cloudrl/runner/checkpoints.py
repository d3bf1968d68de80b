"""Scores a run's checkpoints as they appear, and keeps the best few and the latest."""

from __future__ import annotations

import contextlib
import math
import os
import re
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from cloudrl.runner.metrics import Point
from cloudrl.runner.metrics.returns import return_metric
from cloudrl.runner.workspace import Workspace
from cloudrl.store.paths import remove

_WINDOW = 10
_POINTS_KEPT = 100_000
_READ_TOGETHER = 0.02  # a row with no time of its own has that of its reading


@dataclass
class _Checkpoint:
    path: str
    saved: float
    step: int | None = None
    score: float | None = None
    settled: bool = False  # no point that is yet to be read can change its score


class Checkpoints:
    def __init__(self, rule: dict[str, Any], workspace: Workspace) -> None:
        self._glob, self._keep = rule["glob"], rule["keep"]
        self._sign = 1 if rule["mode"] == "max" else -1
        self._metric: str | None = rule["metric"]
        self._workspace = workspace
        self._series: dict[str, deque[Point]] = {}
        self._is_wanted: dict[str, bool] = {}
        self._known: dict[str, _Checkpoint] = {}
        self._lock = threading.Lock()

    def continue_from(self, listed: list[dict[str, Any]]) -> None:
        """Restored checkpoints keep the scores that an earlier attempt gave them."""
        earlier = {each["path"]: each for each in listed}
        for path, saved in self._scan().items():
            step, score = (earlier.get(path, {}).get(key) for key in ("step", "score"))
            self._known[path] = _Checkpoint(path, saved, step, score, settled=True)

    def see(self, point: Point) -> None:
        name = point.metric
        if name not in self._is_wanted:
            self._is_wanted[name] = name == (self._metric or return_metric([name]))
        if self._is_wanted[name]:
            self._series.setdefault(name, deque(maxlen=_POINTS_KEPT)).append(point)

    def update(self, final: bool = False) -> None:
        """`final` once the command has ended by itself, so that nothing is half written."""
        with self._lock:
            self._known = {
                path: old if old and old.saved == saved else _Checkpoint(path, saved)
                for path, saved in self._scan().items()
                for old in [self._known.get(path)]
            }
            self._score(final)
            # While the latest may be half written, a retry may need the one before.
            by_age = self._by_age()
            spared = by_age[-1 if final else -2 :]
            if self._points() or self._metric:
                spared += self._ranked()[: self._keep]
                spared += [each for each in by_age if each.score is None or not each.settled]
            elif final:
                spared += by_age[-self._keep :]
            else:  # a metric may yet appear
                return
            for each in by_age:
                if each not in spared:
                    remove(self._workspace.folder / each.path)
                    del self._known[each.path]

    def listed(self) -> list[dict[str, Any]]:
        """The best first; without scores, the latest."""
        with self._lock:
            return [{"path": c.path, "step": c.step, "score": c.score} for c in self._ranked()]

    def _points(self) -> list[Point]:
        return list(self._series.get(self._metric or return_metric(self._series) or "", ()))

    def _by_age(self) -> list[_Checkpoint]:
        return sorted(self._known.values(), key=lambda each: (each.saved, _number(each.path) or 0))

    def _ranked(self) -> list[_Checkpoint]:
        def merit(each: _Checkpoint) -> float:
            return -math.inf if each.score is None else self._sign * each.score

        return sorted(self._by_age(), key=merit)[::-1]  # of equals, the later

    def _score(self, final: bool) -> None:
        """By the mean of the last points between the checkpoint before and itself."""
        by_age = self._by_age()
        unsettled = [each for each in by_age if not each.settled]
        points = self._points() if unsettled else []
        if not points:
            return
        since = max((each.step or 0 for each in by_age if each.settled), default=-1)
        for each, count in zip(unsettled, _points_before(unsettled, points, since)):
            last = points[:count][-_WINDOW:]
            values = [point.value for point in last if point.step > since] or [last[-1].value]
            mean = sum(values) / len(values)
            each.score = mean if math.isfinite(mean) else None
            each.step = since = last[-1].step
            each.settled = final or (count < len(points) and points[-1].time > each.saved)

    def _scan(self) -> dict[str, float]:
        """Outputs that match, or folders of them, and when each was last written."""
        folder = self._workspace.folder
        matches = {os.path.relpath(path, folder) for path in folder.glob(self._glob)}
        found: dict[str, float] = {}
        for name in self._workspace.outputs() if matches else ():
            parts = name.split("/")
            above = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
            match = next((path for path in above if path in matches), None)
            if match and not (folder / match).is_symlink():
                with contextlib.suppress(FileNotFoundError):
                    found[match] = max(found.get(match, 0), (folder / name).lstat().st_mtime)
        return found


def _points_before(checkpoints: list[_Checkpoint], points: list[Point], since: int) -> list[int]:
    """How many of the points each checkpoint had seen."""
    counts = {point.step: count for count, point in enumerate(points, 1)}
    named = [_number(each.path) for each in checkpoints]
    if all(step is not None and step > since and step in counts for step in named):
        return [counts[step or 0] for step in named]
    new = [count for step, count in counts.items() if step > since]
    if len(new) == len(checkpoints):  # a point a checkpoint
        return new
    nearest = (min(points, key=lambda point: abs(point.time - each.saved)) for each in checkpoints)
    return [sum(point.time <= near.time + _READ_TOGETHER for point in points) for near in nearest]


def _number(path: str) -> int | None:
    numbers = re.findall(r"\d+", os.path.splitext(os.path.basename(path))[0])
    return int(numbers[-1]) if numbers else None
