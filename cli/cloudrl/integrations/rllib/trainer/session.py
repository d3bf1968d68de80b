"""Trains an RLlib algorithm one iteration at a time, and saves and restores its checkpoints."""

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

Row = dict[str, float]

RETURN = "env_runners/episode_return_mean"
STEPS = "num_env_steps_sampled_lifetime"
NOTE, SCRIPT = "cloudrl.json", "experiment.py"  # in a checkpoint, beside RLlib's files
_NOT_METRICS = ("config", "pid", "connectors")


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
