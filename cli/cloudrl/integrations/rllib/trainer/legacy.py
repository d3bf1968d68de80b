"""The switch that keeps a training's earlier behaviour, if it began before cloudrl corrected it.

A run or checkpoint without a record began before the corrections.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from .entry import warn

RECORD = "translation.json"  # in a run's folder, where reports read it, and in each checkpoint
SWITCH = "CLOUDRL_RLLIB_LEGACY"  # a variable, so that Ray's workers inherit it

affected: set[str] = set()  # the corrections that make a difference to this run


def is_corrected(subject: str) -> bool:
    """Tells whether this run gets the correction of a `subject`, such as "Atari games".

    Ask only where the answer matters, since a report then keeps the run apart from legacy ones.
    """
    affected.add(subject)
    return not os.environ.get(SWITCH)


@contextlib.contextmanager
def as_begun(checkpoint: Path | None) -> Iterator[None]:
    """Sets the switch as the checkpoint or an earlier attempt had it. Build the config inside."""
    is_retry = int(os.environ.get("CLOUDRL_ATTEMPT", 1)) > 1
    has_begun = checkpoint or (is_retry and any(map(os.path.exists, ("result.json", "tune"))))
    path = Path(checkpoint or "", RECORD)
    record = json.loads(path.read_text()) if has_begun and path.exists() else {}
    os.environ[SWITCH] = "1" if has_begun and record.get("revision", 1) == 1 else ""
    affected.update(record.get("fixes", ()))
    save(Path())
    yield
    save(Path())
    if os.environ[SWITCH] and affected:
        warn(
            "this training began before cloudrl corrected its handling of "
            f"{' and '.join(sorted(affected))}, so it keeps the earlier one. "
            "To get the correction, train anew with --reset."
        )


def save(folder: Path) -> None:
    """Writes the record, in which the revision is 1 for a legacy run and 2 for any other."""
    revision, fixes = (1, {}) if os.environ.get(SWITCH) else (2, dict.fromkeys(sorted(affected), 2))
    draft = folder / f"{RECORD}.tmp"
    draft.write_text(json.dumps({"revision": revision, "fixes": fixes}))
    draft.replace(folder / RECORD)
