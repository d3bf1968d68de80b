"""Writes a run's rows of metrics and its checkpoints, so that a kill leaves none half done."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .entry import Unusable

RESULT = Path("result.json")
_CHECKPOINTS = Path("checkpoints")
_DRAFT = Path(".cache", "checkpoint")  # cloudrl never stores a .cache


def append(path: Path, row: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab+") as file:
        size = file.tell()
        file.seek(max(size - 1, 0))
        is_torn = size > 0 and file.read(1) != b"\n"  # an earlier attempt was killed mid-line
        file.write(b"\n" * is_torn + json.dumps(row).encode() + b"\n")


def write_checkpoint(step: float, write: Callable[[Path], object]) -> None:
    target = _CHECKPOINTS / f"step_{int(step):012d}"
    if _DRAFT.exists():
        shutil.rmtree(_DRAFT)
    _DRAFT.mkdir(parents=True)
    _CHECKPOINTS.mkdir(exist_ok=True)
    write(_DRAFT)
    if target.exists():  # an iteration need not sample
        stale = _DRAFT.with_name("stale")
        shutil.rmtree(stale, ignore_errors=True)
        target.rename(stale)
    _DRAFT.rename(target)


def latest_checkpoint() -> Path | None:
    return max(_CHECKPOINTS.glob("step_*"), default=None)


def checked_checkpoint(path: str) -> Path:
    if not Path(path, "learner_group").is_dir():
        raise Unusable(
            f"{path} is no checkpoint of today's RLlib, which is a folder with learner_group/ in "
            "it. Those of the old API stack cannot be loaded."
        )
    return Path(path)
