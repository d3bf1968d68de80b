"""Which revision of the translation a run follows, so that no fix changes one that has begun.

A fix that changes what is trained goes behind `has_fix`, and a release with such fixes raises
`LATEST`. It is made in the trainer, since a run's id covers the settings that reach it.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

FIRST, LATEST = 1, 2  # the first left no record
RECORD = "translation.json"  # in a run's folder, where reports read it, and in each checkpoint

_VARIABLE = "CLOUDRL_RLLIB_TRANSLATION"  # holds the record, so that Ray's workers inherit it
_PROGRESS = ("result.json", "tune")
_denied: set[str] = set()
_is_recording = False


def begin(checkpoint: Path | None) -> None:
    """Takes the revision of the checkpoint, else of the run's earlier attempts, else the latest."""
    global _is_recording
    is_retry = int(os.environ.get("CLOUDRL_ATTEMPT", 1)) > 1
    if checkpoint:
        record = _read(checkpoint)
    elif is_retry and any(map(os.path.exists, _PROGRESS)):
        record = _read(Path())
    else:
        record = _fresh(LATEST)
    if record["revision"] > LATEST:
        sys.exit("Error: A later release of cloudrl began this training. Upgrade to go on with it.")
    _is_recording = True
    _keep(record)


def has_fix(since: int, subject: str) -> bool:
    """Tells whether this run gets the fix that revision `since` made to `subject`.

    Ask only where the answer matters: a report gives no verdict between a run that got a fix
    and one from before it. `subject` is shown to the user, as in "Atari games".
    """
    record = _current()
    if record["revision"] >= since:
        if subject not in record["fixes"]:
            _keep(record | {"fixes": record["fixes"] | {subject: since}})
        return True
    if _is_recording and subject not in _denied:
        _denied.add(subject)
        print(
            f"Warning: this training began before cloudrl corrected its handling of {subject}, "
            "so it keeps the earlier one. To get the correction, train anew with --reset.",
            file=sys.stderr,
        )
    return False


def save(folder: Path) -> None:
    draft = folder / f"{RECORD}.tmp"
    draft.write_text(json.dumps(_current()))
    draft.replace(folder / RECORD)


def _fresh(revision: int) -> dict[str, Any]:
    return {"revision": revision, "fixes": {}}


def _read(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    return dict(json.loads(path.read_text())) if path.exists() else _fresh(FIRST)


def _current() -> dict[str, Any]:
    text = os.environ.get(_VARIABLE)
    return dict(json.loads(text)) if text else _fresh(LATEST)


def _keep(record: dict[str, Any]) -> None:
    os.environ[_VARIABLE] = json.dumps(record)
    if _is_recording:
        save(Path())
