"""Stable-Baselines3's monitor.csv: a row for each episode of one worker, with no step."""

from __future__ import annotations

import json
from operator import attrgetter
from typing import Sequence

from cloudrl.model.points import Point
from cloudrl.runner.metrics.parser import Batches, Join
from cloudrl.runner.metrics.progress_csv import CsvParser

_NAMES = {"r": "episode_return", "l": "episode_length"}


class MonitorParser(CsvParser):
    def restart(self) -> None:
        super().restart()
        self._started = self._step = 0.0

    @classmethod
    def joiner(cls) -> Join:
        return _in_lockstep

    def _take_line(self, number: int, line: str) -> list[Point]:
        if not line.startswith("#{"):
            return super()._take_line(number, line)
        try:
            self._started = float(json.loads(line[1:])["t_start"])
        except (ValueError, KeyError):
            self._on_skip(f"line {number}", "skipped a heading that gives no t_start")
        return []

    def _points(self, line: int, numbers: dict[str, float]) -> list[Point]:
        if not numbers.get("l", -1) >= 0:
            self._on_skip(f"line {line}", "skipped an episode that has no length, `l`")
            return []
        self._step += numbers["l"]
        row = {f"monitor/{_NAMES.get(k, k)}": value for k, value in numbers.items() if k != "t"}
        if self._started:
            row["timestamp"] = self._started + numbers.get("t", 0)
        return super()._points(line, {**row, "step": self._step})


def _in_lockstep(workers: Sequence[Batches]) -> Batches:
    """Workers step together, so each one's step stands for as many as there are workers."""
    points = (point for batches in workers for batch in batches for point in batch)
    scaled = (point._replace(step=point.step * len(workers)) for point in points)
    return [sorted(scaled, key=attrgetter("step"))]
