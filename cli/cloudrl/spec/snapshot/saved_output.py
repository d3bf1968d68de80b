"""Recognises what cloudrl printed with --json, which in a project is no change of code."""

import json
import re
from pathlib import Path

from cloudrl.spec.snapshot.index import SAVED, WIDER

_START = re.compile(rb'\s*{\s*"(experiments?|metric|checks|error)"\s*:')
_LOOKALIKE = re.compile(
    rb'{\n  "experiment": ".*",\n  "project": ".*",\n  "store": "|{\n  "metric": ".*",\n  "mode"'
)
_LEAST_KEYS = (
    {"experiment", "project", "store", "runs", "started"},
    {"metric", "mode", "groups", "comparisons", "left_out"},
)
# All the keys of the object, with the one that holds a list and some keys of its items.
_LISTINGS = (
    ({"experiments"}, "experiments", {"experiment", "store", "queue", "submitted", "states"}),
    ({"experiment", "runs"}, "runs", {"id", "seed", "path"}),
    ({"checks"}, "checks", {"verdict"}),
)


def content_mark(path: Path) -> str | None:
    """Returns SAVED for saved output, and WIDER for what the first format mistook for it."""
    with path.open("rb") as stream:
        head = stream.read(1024)
    if _START.match(head) and _is_saved_output(path):
        return SAVED
    return WIDER if path.suffix == ".json" and _LOOKALIKE.match(head) else None


def _is_saved_output(path: Path) -> bool:
    try:
        data = json.loads(path.read_bytes())
    except ValueError:  # then cloudrl did not print it
        return False
    for keys, key, item_keys in _LISTINGS:
        if data.keys() == keys and isinstance(items := data[key], list) and items:
            return all(isinstance(item, dict) and item_keys <= item.keys() for item in items)
    if data.keys() == {"error"}:
        return isinstance(data["error"], str)
    return any(keys <= data.keys() for keys in _LEAST_KEYS)
