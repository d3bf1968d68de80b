"""Remembers what a page has shown, so that a change of its runs confuses nobody.

A configuration keeps its colour and its label, and the page says which runs have gone.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.core.group_by import group_by
from cloudrl.state.deletion_summary import counted
from cloudrl.state.reader import StateReader
from cloudrl.state.resets import archive_name
from cloudrl.state.run_view import RunView
from cloudrl.ui.charts import Style

Views = Mapping[StateReader, Mapping[str, RunView]]


class Continuity:
    def __init__(self) -> None:
        self._examples: dict[str, ScoredRun] = {}  # a run of each configuration on each task
        self._styles: dict[object, int] = {}  # by run, and by label
        self._seen: dict[str, dict[str, _Seen]] = {}  # by experiment and key

    def remember(self, runs: Sequence[ScoredRun]) -> None:
        self._examples |= {json.dumps(run.traits, sort_keys=True): run for run in runs}

    def departed(self, views: Views) -> list[ScoredRun]:
        """Returns a run of each configuration that is gone, beside which the rest were named."""
        here = {(reader.name, id_) for reader, own in views.items() for id_ in own}
        return [run for run in self._examples.values() if _identity(run) not in here]

    def palette(self, labelled: Sequence[ScoredRun]) -> dict[str, Style]:
        """Gives each label the style that its runs had, and a new one a style never yet used."""
        unused, keys = max(self._styles.values(), default=-1) + 1, dict[str, int]()
        for label, runs in group_by(labelled, lambda run: run.label).items():
            names = [*map(_identity, runs), label]
            earlier = (self._styles[name] for name in names if name in self._styles)
            keys[label] = next((key for key in earlier if key not in keys.values()), unused)
            unused += keys[label] == unused
            self._styles |= dict.fromkeys(names, keys[label])
        return {label: Style.of(key) for label, key in keys.items()}

    def losses(self, views: Views) -> tuple[str, ...]:
        """Says which of the runs that it has seen were since removed or archived."""
        for reader, own in views.items():
            seen = self._seen.setdefault(reader.name, {})
            for view in own.values():
                seen.setdefault(view.run.key, _Seen(view.run.id, view.plan.id))
        return tuple(line for reader, own in views.items() for line in self._lost(reader, own))

    def _lost(self, reader: StateReader, views: Mapping[str, RunView]) -> Iterator[str]:
        name, markers = reader.name, reader.markers or {}
        removed, archived = set[str](), Counter[int]()
        for key, (id_, plan) in self._seen[name].items():
            if plan not in markers or markers[plan].hides(key):
                removed.add(id_)
            elif reader.archive is None and key in reader.archive_numbers:
                archived[reader.archive_numbers[key]] += 1
        if gone := len(removed - views.keys()):
            what = f"{_runs_of(name, gone)} removed" if views else f"'{name}' was removed"
            yield f"{what}, and {'are' if views and gone > 1 else 'is'} no longer shown."
        if again := len(removed & views.keys()):
            yield f"{_runs_of(name, again)} removed and submitted again. Only the new are shown."
        for number, count in sorted(archived.items()):
            archive = archive_name(name, number)
            yield f"{_runs_of(name, count)} archived as '{archive}', which the list can open."


class _Seen(NamedTuple):
    id: str
    plan: str  # the first that it was seen in


def _identity(run: ScoredRun) -> tuple[str, str]:
    return run.experiment, run.status.id


def _runs_of(name: str, count: int) -> str:
    return f"{counted(count, 'run')} of '{name}' {'was' if count == 1 else 'were'}"
