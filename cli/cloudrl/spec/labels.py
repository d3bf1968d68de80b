"""Names runs by their values, as in `lr=0.01,seed=3`."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, Protocol

from cloudrl.spec.assignments import one_value
from cloudrl.spec.values import is_numeral

SHORT_ID = 8
VARIANT = "variant"

_ITEM = re.compile(r'"([\w.+-]+)"(?!:)|"(?:\\.|[^"\\])*"')  # a string in JSON


class Labelled(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def seed(self) -> int | None: ...
    @property
    def params(self) -> dict[str, Any]: ...
    @property
    def variant(self) -> str | None: ...


def values_of(run: Labelled) -> dict[str, Any]:
    """Gives a run's parameters, after its variant if it has one."""
    return {VARIANT: run.variant, **run.params} if run.variant else run.params


def varying(runs: Sequence[Labelled]) -> list[str]:
    """Lists what tells these runs apart: their variant, and what differs within one."""
    by_variant: dict[str | None, list[dict[str, Any]]] = {}
    for run in runs:
        by_variant.setdefault(run.variant, []).append(run.params)
    keys = dict.fromkeys(key for run in runs for key in run.params)

    def varies(key: str) -> bool:
        return any(_differ(p.get(key), own[0].get(key)) for own in by_variant.values() for p in own)

    return [*([VARIANT] if len(by_variant) > 1 else []), *filter(varies, keys)]


def _differ(one: Any, other: Any) -> bool:
    return one != other or repr(one) != repr(other)  # to Python, 1 equals 1.0


def shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _ITEM.sub(lambda item: item[1] if is_numeral(item[1] or "") else item[0], text)


def meant(text: str, known: Collection[str]) -> str | None:
    """Finds the shown value that a user's text names. `1` names 1.0 unless there is a 1 too."""
    if text in known:
        return text
    own = shown(one_value(text).meaning)
    alike = (each for each in known if _without_points(each) == _without_points(own))
    return own if own in known else next(alike, None)


def _without_points(text: str) -> str:
    return re.sub(r"(?<![^\[,:])(-?\d+)\.0(?![^\],}])", r"\1", text)


def label(run: Labelled, keys: Sequence[str]) -> str:
    values = values_of(run)
    pairs = [f"{key}={shown(values[key])[:40]}" for key in keys if key in values]
    return ",".join(pairs if run.seed is None else [*pairs, f"seed={run.seed}"])


def title(run: Labelled, keys: Sequence[str]) -> str:
    return f"{run.id[:SHORT_ID]} {label(run, keys)}".strip()
