"""From scored runs to groups, comparisons and warnings. Pure."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cloudrl.errors import Refused, did_you_mean
from cloudrl.results import across_tasks
from cloudrl.results.labels import shown, title
from cloudrl.results.statistics import Array, Comparison, Interval, compare, iqm, mean_interval
from cloudrl.results.status import RunStatus
from cloudrl.results.traits import TASK_KEYS, Traits, differing
from cloudrl.store.records import Settings

_UNEQUAL_STEPS = 1.1  # episodes end when they will, so last steps always differ a little
_MOST_COMPARISONS = 50_000

References = dict[str, tuple[float, float]]  # by task, the scores that count as 0 and as 1


@dataclass(frozen=True)
class ScoredRun:
    experiment: str
    status: RunStatus
    settings: Settings
    traits: Traits
    score: float | None = None
    left_out: str | None = None  # why it has no score
    curve: Array | None = None  # steps and values, thinned for drawing
    last_step: int | None = None


@dataclass(frozen=True)
class Group:
    """The seeds of one configuration on one task."""

    label: str
    task: str | None
    experiment: str
    params: dict[str, Any]
    n: int
    scores: list[float]
    mean: float
    ci: Interval | None
    median: float
    iqm: float
    runs: list[str]


@dataclass(frozen=True)
class Aggregate:
    """One configuration over all tasks, in normalised scores."""

    label: str
    iqm: float
    ci: Interval | None


@dataclass(frozen=True)
class Improvement:
    a: int  # into the aggregates
    b: int
    probability: float
    ci: Interval | None


@dataclass
class Report:
    metric: str
    mode: str
    last: int
    task: str | None
    runs: list[ScoredRun]
    keys: list[str]  # the traits that tell configurations apart
    groups: list[Group] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    aggregates: list[Aggregate] = field(default_factory=list)
    improvements: list[Improvement] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def tasks(self) -> list[str | None]:
        return list(dict.fromkeys(group.task for group in self.groups))

    @property
    def left_out(self) -> list[ScoredRun]:
        return [run for run in self.runs if run.score is None]

    def label_of(self, run: ScoredRun) -> str:
        pairs = (
            shown(run.traits[key])
            if key in ("experiment", "command")
            else f"{key}={shown(run.traits[key])}"
            for key in self.keys
            if key in run.traits
        )
        return ",".join(pairs) or ("default" if self.keys else run.experiment)

    def task_of(self, run: ScoredRun) -> str | None:
        return shown(run.traits[self.task]) if self.task in run.traits else None

    def name_of(self, run: ScoredRun) -> str:
        parts = (title(run.status, []), self.label_of(run), self.task_of(run))
        return " ".join(filter(None, parts))

    def to_json(self) -> dict[str, Any]:
        lists = ("groups", "comparisons", "aggregates", "improvements")
        return {
            **{key: getattr(self, key) for key in ("metric", "mode", "last", "task")},
            **{key: [vars(each) for each in getattr(self, key)] for key in lists},
            "left_out": [
                {
                    "experiment": run.experiment,
                    **{key: getattr(run.status, key) for key in ("id", "seed", "params", "state")},
                    "reason": run.left_out,
                }
                for run in self.left_out
            ],
            "warnings": self.warnings,
        }


def make_report(
    runs: list[ScoredRun],
    metric: str,
    mode: str,
    last: int,
    task: str | None = None,
    references: References | None = None,
) -> Report:
    known = dict.fromkeys(key for run in runs for key in run.traits)
    if task and task not in known:
        hint = did_you_mean(task, known) or f" They have: {', '.join(known)}."
        raise Refused(f"--task: no run has a parameter '{task}'.{hint}")
    if task is None and (task := next((key for key in TASK_KEYS if key in known), None)):
        runs = [replace(run, traits=_with_task_as(task, run.traits)) for run in runs]
    keys = [key for key in differing([run.traits for run in runs]) if key != task]
    report = Report(metric, mode, last, task, runs, keys)

    members: dict[str, list[ScoredRun]] = {}
    for run in runs:
        if run.score is not None:
            key = json.dumps([run.traits.get(key) for key in (task or "", *keys)], sort_keys=True)
            members.setdefault(key, []).append(run)
    report.groups = [_group(report, alike) for alike in members.values()]
    report.warnings += _doubts(report, list(members.values()))
    scores = [group.scores for group in report.groups]
    tainted = {index for index, alike in enumerate(members.values()) if _repeated_seeds(alike)}
    report.comparisons = compare(scores, _pairs(report), mode == "max", tainted)
    if len(report.tasks) > 1:
        _aggregate(report, references)
    elif references is not None:
        report.warnings.append("--normalize has no effect: there is only one task.")
    return report


def _with_task_as(key: str, traits: Traits) -> Traits:
    """One script's --env is another's --env-id."""
    own = next((each for each in TASK_KEYS if each in traits), key)
    return {key if name == own else name: value for name, value in traits.items()}


def _repeated_seeds(runs: list[ScoredRun]) -> list[str]:
    seeds = Counter(run.status.seed for run in runs if run.status.seed is not None)
    return [str(seed) for seed, count in seeds.items() if count > 1]


def _group(report: Report, runs: list[ScoredRun]) -> Group:
    runs.sort(key=lambda run: run.status.seed or 0)
    scores, first = [run.score for run in runs if run.score is not None], runs[0]
    return Group(
        label=report.label_of(first),
        task=report.task_of(first),
        experiment=first.experiment,
        params=first.status.params,
        n=len(scores),
        scores=scores,
        mean=float(np.mean(scores)),
        ci=mean_interval(scores),
        median=float(np.median(scores)),
        iqm=float(iqm(scores)),
        runs=[run.status.id for run in runs],
    )


def _pairs(report: Report) -> list[tuple[int, int]]:
    by_task: dict[str | None, list[int]] = {}
    for index, group in enumerate(report.groups):
        by_task.setdefault(group.task, []).append(index)
    if sum(len(each) * (len(each) - 1) // 2 for each in by_task.values()) > _MOST_COMPARISONS:
        report.warnings.append(
            f"There are over {_MOST_COMPARISONS:,} pairs, so none is compared. "
            "Run the best few again, with fresh seeds."
        )
        return []
    return [pair for each in by_task.values() for pair in itertools.combinations(each, 2)]


def _doubts(report: Report, members: Sequence[list[ScoredRun]]) -> Iterator[str]:
    steps: dict[str | None, list[int]] = {}
    for group, runs in zip(report.groups, members, strict=True):
        steps.setdefault(group.task, []).extend(run.last_step or 0 for run in runs)
        if twice := _repeated_seeds(runs):
            yield f"{group.label} has seed {', '.join(twice)} twice, so it gets no verdict."
    for task, last in steps.items():
        if max(last) > min(last) * _UNEQUAL_STEPS:
            yield (
                f"Runs{f' on {task}' if task else ''} are compared at unequal steps, "
                f"from {min(last):,} to {max(last):,}."
            )


def _aggregate(report: Report, references: References | None) -> None:
    table: dict[str, dict[str | None, Array]] = {}
    for task in report.tasks:
        groups = [group for group in report.groups if group.task == task]
        low, high = _scale(report, task, groups, references)
        for group in groups:
            table.setdefault(group.label, {})[task] = (np.array(group.scores) - low) / (high - low)
    whole = {k: list(v.values()) for k, v in table.items() if len(v) == len(report.tasks)}
    if partial := [label for label in table if label not in whole]:
        report.warnings.append(f"Not on every task, so not aggregated: {'; '.join(partial)}.")
    if not whole:
        return
    if references is None:
        report.warnings.append(
            "Each task is scaled from its worst run (0) to its best (1), so the figures across "
            "tasks hold for this report alone. --normalize FILE takes reference scores."
        )
    fewest = min(len(scores) for tasks in whole.values() for scores in tasks)
    if 1 < fewest < across_tasks.SEEDS_FOR_COVERAGE:
        report.warnings.append(
            f"With {fewest} seeds a task, the intervals across tasks are too narrow: their "
            f"coverage is well under 95%. They need about {across_tasks.SEEDS_FOR_COVERAGE}."
        )
    scores = list(whole.values())
    report.aggregates = [Aggregate(k, *across_tasks.iqm_with_interval(v)) for k, v in whole.items()]
    best = max(range(len(scores)), key=lambda index: report.aggregates[index].iqm)
    pairs = itertools.combinations(range(len(scores)), 2)
    report.improvements = [
        Improvement(a, b, *across_tasks.improvement(scores[a], scores[b]))
        for a, b in pairs
        if len(scores) <= 10 or best in (a, b)
    ]


def _scale(
    report: Report, task: str | None, groups: list[Group], references: References | None
) -> tuple[float, float]:
    """The scores that become 0 and 1, where 1 is the better."""
    if references is not None:
        if task not in references:
            hint = did_you_mean(task or "", references)
            raise Refused(f"--normalize: the file has no scores for '{task}'.{hint}")
        return references[task]
    scores = [score for group in groups for score in group.scores]
    low, high = min(scores), max(scores)
    if low == high:
        return low - 0.5, high + 0.5
    return (low, high) if report.mode == "max" else (high, low)
