"""Turns scored runs into groups, comparisons and warnings. Pure."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cloudrl.analysis import across_tasks
from cloudrl.analysis.judge import Judge
from cloudrl.analysis.scoring import DEFAULT_LAST, UNEQUAL_STEPS, ScoredRun, Stretch, score_runs
from cloudrl.analysis.significance import Array
from cloudrl.analysis.statistics import FEW_SEEDS, Comparison, Interval, iqm, mean_interval
from cloudrl.analysis.tasks import NO_TASK, find_tasks
from cloudrl.analysis.traits import differing
from cloudrl.errors import Refused, did_you_mean
from cloudrl.experiment.labels import shown, title

_MOST_COMPARISONS = 50_000
_MOST_NAMED = 5

References = dict[str, tuple[float, float]]  # by task, the scores that count as 0 and as 1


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
    winner: int | None = None  # these four are as in a Comparison
    p_corrected: float | None = None
    withheld: str | None = None
    remedy: str | None = None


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
    stretches: list[Stretch] = field(default_factory=list)  # where these replace the last points
    # For a snapshot, the first that differs from it only in what is no code, such as saved output.
    same_code: dict[str | None, str | None] = field(default_factory=dict)

    @property
    def tasks(self) -> list[str | None]:
        return list(dict.fromkeys(group.task for group in self.groups))

    @property
    def left_out(self) -> list[ScoredRun]:
        return [run for run in self.runs if run.score is None]

    def label_of(self, run: ScoredRun) -> str:
        values = {key: shown(run.traits[key]) for key in self.keys if key in run.traits}
        pairs = (v if k in ("experiment", "command") else f"{k}={v}" for k, v in values.items())
        return ",".join(pairs) or ("default" if self.keys else run.experiment)

    def task_of(self, run: ScoredRun) -> str | None:
        return shown(run.traits[self.task]) if self.task in run.traits else None

    def name_of(self, run: ScoredRun) -> str:
        parts = (title(run.status, []), self.label_of(run), self.task_of(run))
        return " ".join(filter(None, parts))

    def to_json(self) -> dict[str, Any]:
        lists = ("groups", "comparisons", "aggregates", "improvements", "stretches")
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


def scored_report(
    runs: list[ScoredRun], metric: str, mode: str, last: int | None, task: str | None
) -> Report:
    """Start a report, with its tasks and its runs' scores and nothing compared yet."""
    task, all_traits = find_tasks([run.traits for run in runs], task)
    runs = [replace(run, traits=traits) for run, traits in zip(runs, all_traits, strict=True)]
    keys = [key for key in differing(all_traits) if key != task]
    report = Report(metric, mode, last or DEFAULT_LAST, task, runs, keys)
    report.runs, report.stretches = score_runs(runs, list(map(report.task_of, runs)), metric, last)
    return report


def build_report(
    runs: list[ScoredRun],
    metric: str,
    mode: str,
    last: int | None,
    task: str | None = None,
    references: References | None = None,
) -> Report:
    report = scored_report(runs, metric, mode, last, task)
    by_traits: dict[str, list[ScoredRun]] = {}
    for run in report.runs:
        values = [run.traits.get(key) for key in (report.task or "", *report.keys)]
        by_traits.setdefault(json.dumps(values, sort_keys=True), []).append(run)
    members = [runs for runs in by_traits.values() if any(run.score is not None for run in runs)]
    report.groups = [_group(report, runs) for runs in members]

    tasks = [group.task for group in report.groups]
    judge = Judge(members, tasks, maximise=mode == "max", check_steps=last is None)
    report.comparisons = judge.within_tasks(_pairs(report))
    report.warnings += [*_withheld(report, judge), *_scoring_notes(report)]
    if len(report.tasks) > 1:
        if not task:
            report.warnings.append(
                f"The task is taken to be `{report.task}`, and groups are compared only within "
                f"one. --task KEY names another, and --task {NO_TASK} compares them all."
            )
        _aggregate(report, judge, references)
    elif references is not None:
        report.warnings.append("--normalize has no effect: there is only one task.")
    return report


def _group(report: Report, runs: list[ScoredRun]) -> Group:
    runs = sorted((r for r in runs if r.score is not None), key=lambda run: run.status.seed or 0)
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
    if sum(math.comb(len(each), 2) for each in by_task.values()) > _MOST_COMPARISONS:
        report.warnings.append(
            f"There are over {_MOST_COMPARISONS:,} pairs, so none is compared. "
            "Run the best few again, with fresh seeds."
        )
        return []
    return [pair for each in by_task.values() for pair in itertools.combinations(each, 2)]


def _withheld(report: Report, judge: Judge) -> Iterator[str]:
    """Write a note for each cause of a withheld verdict, as the text shows only some pairs."""
    concerned: dict[tuple[str, str | None], set[int]] = {}
    for index, objection in judge.barred.items():
        concerned.setdefault(objection, set()).add(index)
    own_faults = {FEW_SEEDS, *concerned}
    for each in report.comparisons:
        if each.withheld and (each.withheld, each.remedy) not in own_faults:
            concerned.setdefault((each.withheld, each.remedy), set()).update((each.a, each.b))
    for (cause, remedy), indexes in concerned.items():
        groups = [report.groups[index] for index in sorted(indexes)]
        names = [f"{g.label} on {g.task}" if len(report.tasks) > 1 else g.label for g in groups]
        yield f"Verdicts are withheld ({_first_few(names)}): {cause}. {remedy}"


def _first_few(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return "; ".join(names[:_MOST_NAMED]) + (f"; and {more:,} more" if more > 0 else "")


def _scoring_notes(report: Report) -> Iterator[str]:
    if report.stretches:
        spans = [
            f"{each.start:,} to {each.end:,}" + (f" on {each.task}" if each.task else "")
            for each in report.stretches
        ]
        yield (
            f"The last {report.last} points would cover unlike spans of steps, or much of "
            f"training, so runs are scored over a common final stretch: steps {_first_few(spans)}. "
            "--last N scores N points instead."
        )
    steps: dict[str | None, list[int]] = {}
    for run in report.runs:
        if run.score is not None:
            steps.setdefault(report.task_of(run), []).append(run.last_step or 0)
    for task, last in steps.items():
        if max(last) > min(last) * UNEQUAL_STEPS:
            yield (
                f"Runs{f' on {task}' if task else ''} are compared at unequal steps, "
                f"from {min(last):,} to {max(last):,}."
            )


def _aggregate(report: Report, judge: Judge, references: References | None) -> None:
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
    index_of = {(group.label, group.task): index for index, group in enumerate(report.groups)}
    indexes = [[index_of[label, task] for task in table[label]] for label in whole]
    for a, b in itertools.combinations(range(len(scores)), 2):
        if len(scores) <= 10 or best in (a, b):
            verdict = judge.across_tasks(indexes, a, b)
            chance, ci = across_tasks.improvement(scores[a], scores[b])
            report.improvements.append(Improvement(a, b, chance, ci, *verdict))


def _scale(
    report: Report, task: str | None, groups: list[Group], references: References | None
) -> tuple[float, float]:
    """Return the scores that become 0 and 1, where 1 is the better."""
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
