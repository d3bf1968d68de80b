"""The names of runs: an id prefix, or what sets them apart, as in `lr=0.01,seed=3`."""

import json
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from cloudrl.errors import Refused
from cloudrl.experiment.assignments import one_value, split_values

SHORT_ID = 8


class Labelled(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def seed(self) -> int | None: ...
    @property
    def params(self) -> dict[str, Any]: ...


AnyRun = TypeVar("AnyRun", bound=Labelled)


def varying(runs: Sequence[Labelled]) -> list[str]:
    """List the parameters that are not the same in all these runs."""
    keys = dict.fromkeys(key for run in runs for key in run.params)
    return [key for key in keys if any(r.params.get(key) != runs[0].params.get(key) for r in runs)]


def shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def label(run: Labelled, keys: Sequence[str]) -> str:
    pairs = [f"{key}={shown(run.params[key])[:40]}" for key in keys if key in run.params]
    return ",".join(pairs if run.seed is None else [*pairs, f"seed={run.seed}"])


def title(run: Labelled, keys: Sequence[str]) -> str:
    return f"{run.id[:SHORT_ID]} {label(run, keys)}".strip()


def select(runs: Sequence[AnyRun], names: Sequence[str]) -> list[AnyRun]:
    """Select the runs that any of these names fits, or all if there is no name."""
    chosen: dict[str, AnyRun] = {}
    for name in names:
        found = [run for run in runs if name and run.id.startswith(name)]
        if "=" in name:
            found = _by_values(runs, name)
        elif len(found) > 1:
            raise Refused(f"{len(found)} run ids start with '{name}'. Give more of the id.")
        if not found:
            example = f"{runs[0].id[:SHORT_ID]} or {label(runs[0], varying(runs))}"
            raise Refused(f"No run matches '{name}'. Name one like {example}.")
        chosen |= {run.id: run for run in found}
    return list(chosen.values()) if names else list(runs)


def _by_values(runs: Sequence[AnyRun], name: str) -> list[AnyRun]:
    pairs = (pair.text.partition("=") for pair in split_values(name))
    wanted = {key: (text, one_value(text).meaning) for key, _, text in pairs}

    def fits(run: AnyRun) -> bool:
        values = {**run.params, "seed": run.seed}
        return all(key in values and values[key] in either for key, either in wanted.items())

    return list(filter(fits, runs))
