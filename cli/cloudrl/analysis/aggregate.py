"""Adds to a report its figures across tasks."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from cloudrl.analysis import across_tasks
from cloudrl.analysis.report import Aggregate, Improvement, Profile, References, Report
from cloudrl.analysis.significance import Array
from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.spec.labels import shown

_THRESHOLDS = 101
_MOST_WITH_ALL_CHANCES = 10


def aggregate(report: Report, references: References | None) -> None:
    if references is not None and report.counts_steps:
        report.warnings.append("--normalize has no effect on a score that counts steps.")
    elif references is not None:
        report.references = _by_shown_name(report, references)
    whole = on_every_task(report)
    if partial := [label for label in report.labels if label not in whole]:
        report.warnings.append(f"Not on every task, so not aggregated: {'; '.join(partial)}.")
    if not whole:
        return
    scales = {task: scale(report, task) for task in report.tasks}
    groups = [[report.groups[index] for index in indexes] for indexes in whole.values()]
    scores = [[normalised(np.array(g.scores), *scales[g.task]) for g in each] for each in groups]
    if own_scale := report.references is None:
        report.warnings.append(
            "Each task is scaled from its worst run (0) to its best (1), so the figures across "
            "tasks hold for this report alone. --normalize FILE takes reference scores."
        )

    labels, everything = list(whole), np.concatenate([np.concatenate(each) for each in scores])
    thresholds = np.linspace(min(0, everything.min()), max(1, everything.max()), _THRESHOLDS)
    for label, tasks in zip(labels, scores, strict=True):
        report.aggregates.append(
            Aggregate(label, *across_tasks.iqm_with_interval(tasks, own_scale))
        )
        fractions, band = across_tasks.profile(tasks, thresholds, own_scale)
        low, high = (end.tolist() for end in band) if band else ([], [])
        report.profiles.append(Profile(label, thresholds.tolist(), fractions.tolist(), low, high))

    best = max(range(len(labels)), key=lambda index: report.aggregates[index].iqm)
    for a, b in compared_pairs(labels, report.baseline):
        if report.baseline or len(labels) <= _MOST_WITH_ALL_CHANCES or best in (a, b):
            chance = across_tasks.improvement(scores[a], scores[b])
            report.improvements.append(Improvement(a, b, *chance))


def compared_pairs(labels: list[str], baseline: str | None) -> list[tuple[int, int]]:
    """Lists every pair of these configurations, or each with the baseline, by index."""
    if baseline is None:
        return list(itertools.combinations(range(len(labels)), 2))
    bases = [index for index, label in enumerate(labels) if label == baseline]
    return [(a, b) for b in bases for a in range(len(labels)) if a != b]


def on_every_task(report: Report) -> dict[str, list[int]]:
    """Returns the groups of each configuration that has one on every task, by its label."""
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
    if math.isclose(low, high, rel_tol=1e-12):
        room = abs(low) / 2 or 0.5
        low, high = low - room, high + room
    return (low, high) if maximise else (high, low)


def scale(report: Report, task: str | None) -> tuple[float, float]:
    """Returns the scores that become 0 and 1, where 1 is the better."""
    if report.references is not None:
        return worst_and_best(report.references[task or ""], report.maximises)
    scores = (score for group in report.groups if group.task == task for score in group.scores)
    return worst_and_best(scores, report.maximises)


def _by_shown_name(report: Report, references: References) -> References:
    """Looks each task up under its own name or, if it was renamed, under its new one."""
    found = {}
    for runs in report.members:
        own, new = shown(runs[0].traits.get(report.task or "", "")), runs[0].task or ""
        if not (scores := references.get(own) or references.get(new)):
            hint = did_you_mean(own, references)
            raise Refused(f"--normalize: the file has no scores for '{own}'.{hint}")
        found[new] = scores
    return found
