"""Expands Ray Tune's `grid_search`, which may stand anywhere, even inside another's values."""

import itertools
import math
from typing import Any

from cloudrl.core.errors import Refused
from cloudrl.spec.expand import check_count

KeyPath = tuple[str, ...]
GridPoint = tuple[Any, dict[KeyPath, Any]]  # the value with no grid left, and what was chosen where


def variants(value: Any, place: KeyPath = ()) -> list[GridPoint]:
    where = "/".join(place)
    if is_grid(value):
        choices = value["grid_search"]
        if len(value) > 1 or not isinstance(choices, list) or not choices:
            raise Refused(
                f"{where}: grid_search stands alone and takes a list with at least one "
                "value, as in {grid_search: [0.1, 0.2]}."
            )
        return [(each, {place: each}) for choice in choices for each, _ in variants(choice, place)]
    if not isinstance(value, dict | list):
        return [(value, {})]
    items = value if isinstance(value, dict) else {str(n): item for n, item in enumerate(value)}
    if list(items) == ["eval"] and isinstance(items["eval"], str):
        raise Refused(f"{where}: `eval` expressions are not run. List the values in a grid_search.")
    for key in items:
        if not isinstance(key, str):
            raise Refused(f"{where}: the key {key!r} must be text. Put quotes around it.")
    parts = [variants(item, (*place, key)) for key, item in items.items()]
    check_count(math.prod(map(len, parts)))
    found = []
    for combination in itertools.product(*parts):
        values = [each for each, _ in combination]
        chosen = {path: each for _, choices in combination for path, each in choices.items()}
        whole = dict(zip(value, values, strict=True)) if isinstance(value, dict) else values
        found.append((whole, chosen))
    return found


def fixed(value: Any) -> Any:
    """Returns what all variants share."""
    if isinstance(value, dict):
        return {key: fixed(item) for key, item in value.items() if not is_grid(item)}
    if isinstance(value, list):
        return [None if is_grid(item) else fixed(item) for item in value]
    return value


def is_grid(value: Any) -> bool:
    return isinstance(value, dict) and "grid_search" in value
