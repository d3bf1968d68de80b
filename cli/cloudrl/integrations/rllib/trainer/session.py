"""Trains an algorithm one iteration at a time, with its checkpoints and its stop rules."""

from __future__ import annotations

import json
import math
import numbers
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import legacy
from .entry import Unusable, did_you_mean, warn

Row = dict[str, float]

RETURN = "env_runners/episode_return_mean"
STEPS = "num_env_steps_sampled_lifetime"
NOTE, SCRIPT = "cloudrl.json", "experiment.py"  # in a checkpoint, beside RLlib's files
_NOT_METRICS = ("config", "pid", "connectors")

_PATIENCE = 5  # iterations


class Session:
    """A built algorithm with its latest row of metrics. `file` is its Python config, if any."""

    def __init__(self, algorithm: Any, file: str | None) -> None:
        self.algorithm = algorithm
        self.row: Row = {}
        self._file = file

    def iterate(self) -> Row:
        row = dict(_numbers(self.algorithm.train()))
        row["time_total_s"] = self.row.get("time_total_s", 0) + row["time_this_iter_s"]
        self.row = {"step": int(row.get(STEPS) or row["training_iteration"]), **row}
        return self.row

    def save(self, folder: Path) -> None:
        self.algorithm.save_to_path(str(folder.resolve()))
        note = {"run": os.environ.get("CLOUDRL_RUN_ID"), "file": self._file, "row": self.row}
        (folder / NOTE).write_text(json.dumps(note))
        legacy.save(folder)
        if self._file:  # it may register the environment, which an evaluation then needs
            shutil.copyfile(self._file, folder / SCRIPT)

    def restore(self, folder: Path) -> None:
        self.algorithm.restore_from_path(str(folder.resolve()))
        self.row = note_in(folder).get("row", {})


def note_in(checkpoint: Path) -> dict[str, Any]:
    path = checkpoint / NOTE
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _numbers(result: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in result.items():
        if key in _NOT_METRICS:
            continue
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, numbers.Real) and not isinstance(value, bool):
            number = float(value)
            if math.isfinite(number):
                yield f"{prefix}{key}", int(number) if number.is_integer() else number


def is_met(limits: dict[str, float], row: Row) -> bool:
    return any(metric in row and row[metric] >= limit for metric, limit in limits.items())


class ExpectedMetrics:
    """Warns if one of some metrics never appears, and fails the training if none does."""

    def __init__(self, metrics: list[str], evaluation_interval: int | None) -> None:
        self._metrics = metrics
        self._left = _PATIENCE + (evaluation_interval or 0)
        self._seen: set[str] = set()

    def check(self, row: Row) -> None:
        self._seen.update(row)
        self._left -= 1
        missing = [metric for metric in self._metrics if metric not in self._seen]
        if not missing or self._left > 0:
            return
        news = f"RLlib reports no metric named {', '.join(missing)}."
        news += did_you_mean(missing[0], self._seen)
        # Before an episode has ended and a batch is learnt, most metrics are yet to come.
        is_complete = RETURN in self._seen and any(n.startswith("learners/") for n in self._seen)
        if is_complete and missing == self._metrics:
            raise Unusable(f"{news} Correct the name: as it is, training would never end.")
        if self._left == 0:
            warn(f"{news} What waits for it has had no effect so far.")
