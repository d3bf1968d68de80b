"""Decides which runs a report takes, which configuration each is of, and its name."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.traits import Traits, differing, find_tasks
from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.core.group_by import group_by
from cloudrl.spec.assignments import split_values
from cloudrl.spec.labels import VARIANT, meant, shown
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.spec.values import scalar

_MOST_NAMED = 10
_UNNAMED = ("experiment", "command")  # their values need no key in a label


@dataclass
class Grouping:
    """Applies a report's settings to its runs.

    A name that fits nothing is refused. In a setting that the file gave, it is only noted, since
    one file may serve several experiments.
    """

    settings: ReportSettings
    from_file: Collection[str] = ()
    departed: Sequence[ScoredRun] = ()  # the others are still named as they were beside these
    notes: list[str] = field(default_factory=list)
    _old_labels: dict[str, str] = field(default_factory=dict)  # each with what it is called now
    _old_tasks: dict[str, str] = field(default_factory=dict)
    _variants: dict[str, str | None] = field(default_factory=dict)  # by old label

    def takes(self, runs: Sequence[ScoredRun]) -> list[bool]:
        """Returns for each run whether it meets every `where`."""
        taken = [True] * len(runs)
        if not (self.settings.where and runs):
            return taken
        _, unified = find_tasks([run.traits for run in runs], None)
        facts = [u | r.traits | {"seed": r.status.seed} for u, r in zip(unified, runs, strict=True)]
        for key, texts in self.settings.where.items():
            values = {shown(each[key]): 0 for each in facts if key in each}
            if not values:
                self._unknown("where", key, "key", (k for each in facts for k in each))
                continue
            wanted = {value for text in texts for value in self._values(key, text, values)}
            fits = [key in each and shown(each[key]) in wanted for each in facts]
            taken = [a and b for a, b in zip(taken, fits, strict=True)] if wanted else taken
        if not any(taken):
            raise Refused("No run meets every --where. Leave one out.")
        return taken

    def named(self, runs: Sequence[ScoredRun]) -> tuple[list[ScoredRun], str | None, list[str]]:
        """Returns the runs with their labels and tasks, the task's key, and the other keys."""
        if not runs:  # as in a search that confirms nothing, or a stage that has yet to begin
            return [], None, []
        runs = [*self.departed, *runs]
        known = {key: 0 for run in runs for key in run.traits}
        ignored = {key for text in self.settings.ignore for key in _items(text, known)}
        for key in ignored - known.keys():
            self._unknown("ignore", key, "key", known)
        task, all_traits = find_tasks(_before_overrides(runs, ignored), self.settings.task)
        keys = [key for key in differing(all_traits) if key != task]
        runs = [
            replace(run, traits=traits, task=shown(traits[task]) if task in traits else None)
            for run, traits in zip(runs, all_traits, strict=True)
        ]
        named = self._renamed(_labelled(runs, keys))[len(self.departed) :]
        if self.departed:
            keys = [key for key in differing([run.traits for run in named]) if key != task]
        return named, task, keys

    def in_order(self, groups: list[list[ScoredRun]]) -> list[list[ScoredRun]]:
        """Sorts groups so that the configurations and tasks in `order` come first."""
        labels, tasks = {g[0].label: 0 for g in groups}, {g[0].task or "": 0 for g in groups}
        known = {*labels, *tasks, *self._old_labels, *self._old_tasks}
        given = (name for text in self.settings.order for name in _items(text, known))
        first = [self._current(name, labels | tasks) for name in given]
        for name in (name for name in first if name not in labels | tasks):
            self._unknown("order", name, "configuration or task", labels | tasks)
        place = {name: n for n, name in enumerate(dict.fromkeys([*first, *labels, *tasks]))}
        if not first:
            return groups
        return sorted(groups, key=lambda g: (place[g[0].label], place[g[0].task or ""]))

    def baseline(self, labels: Collection[str]) -> str | None:
        if (name := self.settings.baseline) is None:
            return None
        if (label := self._current(name, labels)) in labels:
            return label
        self._unknown("baseline", name, "configuration", labels)
        return None

    def _current(self, name: str, names: Collection[str]) -> str:
        """Returns which of `names` is meant, by its present name or by that before any `label`."""
        renamed = self._old_labels | self._old_tasks
        found = [name] if name in names else [renamed[old] for old in self._meant(name)]
        return found[0] if len(found) == 1 and found[0] in names else name

    def _meant(self, name: str) -> list[str]:
        """Lists the original labels or tasks that this name equals, or is a part of."""
        if name in self._old_labels or name in self._old_tasks:
            return [name]
        return [label for label, own in self._variants.items() if _is_part(name, label, own)]

    def _values(self, key: str, text: str, known: Collection[str]) -> Iterator[str]:
        items = _items(text, known)
        if not all(item in known for item in items):
            items = [each.text for each in split_values(text)]
        for item in [text] if text in known else items:
            if value := meant(item, known):
                yield value
            else:
                equal = [each for each in known if scalar(each).content == scalar(item).content]
                self._unknown("where", item, key, equal or known)

    def _renamed(self, runs: list[ScoredRun]) -> list[ScoredRun]:
        labels, tasks = {run.label: 0 for run in runs}, {run.task: 0 for run in runs if run.task}
        self._variants = {run.label: _variant(run) for run in runs}
        self._old_labels, self._old_tasks = {k: k for k in labels}, {k: k for k in tasks}
        new: dict[str | None, str] = {}
        for text in self.settings.label:
            # The old name may itself hold an `=`, so the longest that is known is meant.
            olds = [text[:end] for end in reversed(range(len(text))) if text[end] == "="]
            meant = ((old, self._meant(old)) for old in olds)
            old, names = next(((o, n) for o, n in meant if len(n) == 1), (olds[0], []))
            if not names:
                self._unknown("label", old, "configuration or task", labels | tasks)
            new |= dict.fromkeys(names, text[len(old) + 1 :])
        for renamed in (self._old_labels, self._old_tasks):
            renamed.update({old: new.get(old, old) for old in renamed})
        before: dict[tuple[str, str | None], tuple[str, str | None]] = {}
        for run in runs:
            names_now = new.get(run.label, run.label), new.get(run.task, run.task)
            if before.setdefault(names_now, (run.label, run.task)) != (run.label, run.task):
                raise Refused(
                    f"--label gives two groups the name '{names_now[0]}'"
                    f"{f' on {names_now[1]}' if names_now[1] else ''}. --ignore merges groups."
                )
        if not new:
            return runs
        return [
            replace(r, label=new.get(r.label, r.label), task=new.get(r.task, r.task)) for r in runs
        ]

    def _unknown(self, setting: str, name: str, what: str, known: Iterable[str]) -> None:
        names = list(dict.fromkeys(known))
        more = "; ..." if len(names) > _MOST_NAMED else "."
        hint = did_you_mean(name, names) or f" There are: {'; '.join(names[:_MOST_NAMED])}{more}"
        problem = f"these runs have no {what} '{name}'.{hint}"
        if setting not in self.from_file:
            raise Refused(f"--{setting}: {problem}")
        self.notes.append(f"A `{setting}` under `report:` has no effect, as {problem}")


def _items(text: str, known: Collection[str]) -> list[str]:
    """Splits at commas, except those inside a known name."""
    parts, items = text.split(","), []
    while parts:
        joined = (n for n in range(len(parts), 0, -1) if ",".join(parts[:n]).strip() in known)
        count = next(joined, 1)
        items.append(",".join(parts[:count]).strip())
        parts = parts[count:]
    return items


def _is_part(name: str, label: str, variant: str | None) -> bool:
    """Returns whether a name is part of a label, in which a variant's name counts only whole."""
    head = variant or ""
    is_start = len(name) >= len(head) and f"{label},".startswith(f"{name},")
    return is_start or f",{name}," in f"{label.removeprefix(head)},"


def _variant(run: ScoredRun) -> str | None:
    return run.status.variant if VARIANT in run.traits else None


def _before_overrides(runs: Sequence[ScoredRun], ignored: Collection[str]) -> list[Traits]:
    """Returns each run's traits without what overrides set, so that those split no configuration.

    Where the overrides were changed between submissions, the earlier runs are told apart.
    """

    def kept(traits: Traits) -> Traits:
        return {key: value for key, value in traits.items() if key not in ignored}

    pairs = [(kept(run.base_traits or run.traits), kept(run.traits)) for run in runs]
    if not any(run.base_traits for run in runs):
        return [base for base, _ in pairs]
    latest = {json.dumps(base, sort_keys=True): actual for base, actual in pairs}
    found = []
    for base, actual in pairs:
        changes = " ".join(f"{k}={shown(v)}" for k, v in actual.items() if base.get(k) != v)
        is_latest = latest[json.dumps(base, sort_keys=True)] == actual
        found.append(base if is_latest else base | {"override": changes or "none"})
    return found


def _labelled(runs: list[ScoredRun], keys: list[str]) -> list[ScoredRun]:
    """Names each run by its variant, and by whatever else differs within that."""
    by_variant = group_by(runs, _variant).items()
    within = {variant: set(differing([r.traits for r in own])) for variant, own in by_variant}

    def label(run: ScoredRun, variant: str | None) -> str:
        own = [key for key in keys if key in within[variant]]
        values = {key: shown(run.traits[key]) for key in own if key in run.traits}
        pairs = (value if key in _UNNAMED else f"{key}={value}" for key, value in values.items())
        alone = "default" if own else run.traits.get("experiment", run.experiment)
        return ",".join(filter(None, [variant, *pairs])) or alone

    return [replace(run, label=label(run, _variant(run))) for run in runs]
