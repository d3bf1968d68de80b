"""Adds to a report its figures and verdicts across tasks. Pure."""

import itertools
from collections.abc import Iterable

import numpy as np

from cloudrl.analysis import across_tasks
from cloudrl.analysis.judge import Judge
from cloudrl.analysis.report import Aggregate, Improvement, Overall, Profile, References, Report
from cloudrl.analysis.significance import Array
from cloudrl.errors import Refused, did_you_mean
from cloudrl.experiment.labels import shown

_THRESHOLDS = 101
_MOST_WITH_ALL_CHANCES = 10
_MOST_WITH_ALL_VERDICTS = 100


def aggregate(report: Report, judge: Judge, references: References | None) -> None:
    if references is not None and report.counts_steps:
        report.warnings.append("--normalize has no effect on a score that counts steps.")
    elif references is not None:
        report.references = _by_shown_name(report, references)
    whole = on_every_task(report)
    if partial := [label for label in report.labels if label not in whole]:
        report.warnings.append(f"Not on every task, so not aggregated: {'; '.join(partial)}.")
    if not whole:
        return
    scales = {task: _scale(report, task) for task in report.tasks}
    groups = [[report.groups[index] for index in indexes] for indexes in whole.values()]
    scores = [[normalised(np.array(g.scores), *scales[g.task]) for g in each] for each in groups]
    _warn_of_limits(report, fewest=min(group.n for each in groups for group in each))

    labels, everything = list(whole), np.concatenate([np.concatenate(each) for each in scores])
    thresholds = np.linspace(min(0, everything.min()), max(1, everything.max()), _THRESHOLDS)
    for label, tasks in zip(labels, scores, strict=True):
        report.aggregates.append(Aggregate(label, *across_tasks.iqm_with_interval(tasks)))
        shares = across_tasks.profile(tasks, thresholds)
        report.profiles.append(Profile(label, *(each.tolist() for each in (thresholds, *shares))))

    pairs = list(itertools.combinations(range(len(labels)), 2))
    if report.baseline:
        bases = [index for index, label in enumerate(labels) if label == report.baseline]
        pairs = [(a, b) for b in bases for a in range(len(labels)) if a != b]
    best = max(range(len(labels)), key=lambda index: report.aggregates[index].iqm)
    for a, b in pairs:
        if report.baseline or len(labels) <= _MOST_WITH_ALL_CHANCES or best in (a, b):
            chance = across_tasks.improvement(scores[a], scores[b])
            report.improvements.append(Improvement(a, b, *chance))
    if len(labels) > _MOST_WITH_ALL_VERDICTS and not report.baseline:
        report.warnings.append(
            "So many configurations get verdicts across tasks only against a --baseline."
        )
        return
    verdicts = judge.across_tasks(list(whole.values()), pairs)
    for (a, b), verdict in zip(pairs, verdicts, strict=True):
        winner = None if verdict.winner is None else labels[verdict.winner]
        report.overall.append(Overall(labels[a], labels[b], winner, *verdict[1:]))


def on_every_task(report: Report) -> dict[str, list[int]]:
    """Find, by label, the group for each task of the configurations that have them all."""
    index_of = {(group.label, group.task): index for index, group in enumerate(report.groups)}
    tasks = report.tasks
    return {
        label: [index_of[label, task] for task in tasks]
        for label in report.labels
        if all((label, task) in index_of for task in tasks)
    }


def normalised(values: Array, low: float, high: float) -> Array:
    return (values - low) / (high - low)


def worst_and_best(values: Iterable[float], maximise: bool) -> tuple[float, float]:
    ordered = sorted(values)
    low, high = ordered[0], ordered[-1]
    if low == high:
        return low - 0.5, high + 0.5
    return (low, high) if maximise else (high, low)


def _scale(report: Report, task: str | None) -> tuple[float, float]:
    """Return the scores that become 0 and 1, where 1 is the better."""
    if report.references is not None:
        return report.references[task or ""]
    scores = (score for group in report.groups if group.task == task for score in group.scores)
    return worst_and_best(scores, report.maximises)


def _by_shown_name(report: Report, references: References) -> References:
    """Look each task up under its own name or, if it was renamed, under its new one."""
    found = {}
    for runs in report.members:
        own, new = shown(runs[0].traits.get(report.task or "", "")), runs[0].task or ""
        if not (scores := references.get(own) or references.get(new)):
            hint = did_you_mean(own, references)
            raise Refused(f"--normalize: the file has no scores for '{own}'.{hint}")
        found[new] = scores
    return found


def _warn_of_limits(report: Report, fewest: int) -> None:
    if report.references is None:
        report.warnings.append(
            "Each task is scaled from its worst run (0) to its best (1), so the figures across "
            "tasks hold for this report alone. --normalize FILE takes reference scores."
        )
    if 1 < fewest < across_tasks.SEEDS_FOR_COVERAGE:
        report.warnings.append(
            f"With {fewest} seeds a task, the intervals across tasks are too narrow: their "
            f"coverage is well under 95%. They need about {across_tasks.SEEDS_FOR_COVERAGE}."
        )
