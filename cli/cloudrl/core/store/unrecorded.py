"""Records how an attempt ended when the disk is too full to write its report.

The file for its outcome is made as it begins, and is then renamed to say how it ended. That takes
neither a block nor an inode.
"""

from __future__ import annotations

from pathlib import Path
from typing import cast

from cloudrl.core.records import State

_PREFIX = "unrecorded."


def mark(outcome: Path, state: State, exit_code: int | None) -> Path:
    return outcome.rename(outcome.with_name(f"{_PREFIX}{state}.{exit_code}"))


def find(attempt_folder: Path) -> Path | None:
    return next(attempt_folder.glob(f"{_PREFIX}*.*"), None)


def ending(marked: Path) -> tuple[State, int | None]:
    """Returns the attempt's state and exit code."""
    _, state, code = marked.name.split(".")
    return cast(State, state), None if code == "None" else int(code)
