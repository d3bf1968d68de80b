"""Scores a run's checkpoints as they appear, and keeps the best few and the latest."""

from __future__ import annotations

import contextlib
import math
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from cloudrl.runner.checkpoint_steps import Saved, points_before
from cloudrl.runner.metrics import Point
from cloudrl.runner.metrics.returns import return_metric
from cloudrl.runner.workspace import Workspace
from cloudrl.store.paths import remove

_WINDOW = 10
_POINTS_KEPT = 100_000


@dataclass(eq=False)
class _Checkpoint:
    paths: list[str]  # the model first, then companions with the same numbers in their names
    saved: Saved
    step: int | None = None
    score: float | None = None
    settled: bool = False  # no point that is yet to be read can change its score
    restored: bool = False


class Checkpoints:
    def __init__(
        self, rule: dict[str, Any], workspace: Workspace, note: Callable[[str], None]
    ) -> None:
        self._note = note
        self._glob, self._keep = rule["glob"], rule["keep"]
        self._sign = 1 if rule["mode"] == "max" else -1
        self._metric: str | None = rule["metric"]
        self._workspace = workspace
        self._series: dict[str, deque[Point]] = {}
        self._is_wanted: dict[str, bool] = {}
        self._known: list[_Checkpoint] = []  # oldest first
        self._lock = threading.Lock()

    def continue_from(self, listed: list[dict[str, Any]], points: Iterable[Point] = ()) -> None:
        """Restored checkpoints keep the scores that an earlier attempt gave them."""
        earlier = {each["path"]: each for each in listed}
        self._known = self._scan()
        for each in self._known:
            told = earlier.get(each.paths[0], {})
            each.step, each.score = told.get("step"), told.get("score")
            each.settled = each.restored = True

    def see(self, point: Point, writer: str = "") -> None:
        name = point.metric
        if name not in self._is_wanted:
            self._is_wanted[name] = name == (self._metric or return_metric([name]))
        if self._is_wanted[name]:
            self._series.setdefault(name, deque(maxlen=_POINTS_KEPT)).append(point)

    def update(self, final: bool = False, torn: Collection[str] = ()) -> None:
        """`final` once the command has ended by itself. `torn` files were cut off by its end."""
        with self._lock:
            old = {(tuple(each.paths), each.saved): each for each in self._known}
            found = (old.get((tuple(each.paths), each.saved), each) for each in self._scan())
            self._known = [each for each in found if not self._holds_any(each, torn)]
            self._score(final)
            for each in self._surplus(final):
                self._known.remove(each)
                for path in each.paths:
                    remove(self._workspace.folder / path)

    def listed(self) -> list[dict[str, Any]]:
        """The best first; without scores, the latest."""
        with self._lock:
            return [{"path": c.paths[0], "step": c.step, "score": c.score} for c in self._ranked()]

    def _surplus(self, final: bool) -> list[_Checkpoint]:
        # A name with no number, like best_model.zip, is the script's own to manage.
        numbered = [each for each in self._known if each.saved.number is not None]
        # While the latest may be half written, a retry may need the one before.
        older = numbered[: -1 if final else -2]
        if self._metric or self._series or any(each.score is not None for each in numbered):
            best = [each for each in self._ranked() if each in numbered][: self._keep]
            return [c for c in older if c not in best and c.settled and c.score is not None]
        return numbered[: -self._keep] if final else []  # until then, a return may yet appear

    def _ranked(self) -> list[_Checkpoint]:
        def merit(each: _Checkpoint) -> float:
            return -math.inf if each.score is None else self._sign * each.score

        return sorted(self._known, key=merit)[::-1]  # of equals, the later

    def _score(self, final: bool) -> None:
        """By the mean of the last points between the checkpoint before and itself."""
        unsettled = [each for each in self._known if not each.settled]
        metric = self._metric or return_metric(self._series)
        points = list(self._series.get(metric or "", ())) if unsettled else []
        if not points:
            return
        own = (each for each in self._known if each.settled and not each.restored)
        since = max((each.step or 0 for each in own if each.saved.number is not None), default=-1)
        counts = points_before([each.saved for each in unsettled], points, since, final)
        for each, count in zip(unsettled, counts):
            each.step = each.score = None
            if count:
                last = points[:count][-_WINDOW:]
                values = [point.value for point in last if point.step > since] or [last[-1].value]
                mean = sum(values) / len(values)
                each.step, each.score = last[-1].step, mean if math.isfinite(mean) else None
                each.settled = final or (count < len(points) and points[-1].time > each.saved.time)
                since = since if each.saved.number is None else each.step

    def _holds_any(self, checkpoint: _Checkpoint, files: Collection[str]) -> bool:
        tops = [os.path.realpath(self._workspace.folder / path) + "/" for path in checkpoint.paths]
        return any(f"{file}/".startswith(tuple(tops)) for file in files)

    def _scan(self) -> list[_Checkpoint]:
        """Outputs that match, or folders of them, oldest first."""
        folder = self._workspace.folder
        matches = {os.path.relpath(path, folder) for path in folder.glob(self._glob)}
        together: dict[object, dict[str, float]] = {}
        for name in self._workspace.outputs() if matches else ():
            parts = name.split("/")
            above = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
            match = next((path for path in above if path in matches), None)
            if match and not (folder / match).is_symlink():
                with contextlib.suppress(FileNotFoundError):
                    modified = (folder / name).lstat().st_mtime
                    key = (os.path.dirname(match), *_numbers(match)) if _numbers(match) else match
                    times = together.setdefault(key, {})
                    times[match] = max(times.get(match, 0), modified)
        found = []
        for times in together.values():
            paths = sorted(times, key=lambda path: (len(path), path))
            number = next(reversed(_numbers(paths[0])), None)
            found.append(_Checkpoint(paths, Saved(max(times.values()), number)))
        return sorted(found, key=lambda each: (each.saved.time, each.saved.number or 0))


def _numbers(path: str) -> list[int]:
    """In its name, less a suffix like .h5."""
    name = re.sub(r"\.[A-Za-z]\w*$", "", os.path.basename(path))
    return [int(digits) for digits in re.findall(r"\d+", name)]
