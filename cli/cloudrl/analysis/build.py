"""Turns runs into a report: scores, groups, verdicts and warnings. Pure."""

import itertools
import json
import math

import numpy as np

from cloudrl.analysis.aggregate import aggregate
from cloudrl.analysis.follow_up import follow_up
from cloudrl.analysis.grouping import Grouping
from cloudrl.analysis.judge import Judge
from cloudrl.analysis.measures import Measure
from cloudrl.analysis.notes import scoring_notes, withheld_notes
from cloudrl.analysis.report import Group, References, Report
from cloudrl.analysis.scoring import DEFAULT_LAST, ScoredRun, score_runs
from cloudrl.analysis.sequential import Rounds
from cloudrl.analysis.statistics import Pair, iqm, mean_interval
from cloudrl.analysis.tasks import NO_TASK
from cloudrl.experiment.report_settings import ReportSettings

_MOST_COMPARISONS = 50_000


def scored_report(runs: list[ScoredRun], metric: str, grouping: Grouping) -> Report:
    """Start a report, with its tasks and its runs' scores and nothing compared yet."""
    settings = grouping.settings
    runs, task, keys = grouping.named(runs)
    report = Report(metric, settings.mode, settings.last or DEFAULT_LAST, task, runs, keys)
    report.settings, tasks = settings, [run.task for run in runs]
    if settings.score.kind == "final":
        report.runs, report.stretches = score_runs(runs, tasks, metric, settings.last)
    else:
        report.runs, report.stretches = _measure(settings).score(runs, tasks, metric)
    return report


def build_report(
    runs: list[ScoredRun], metric: str, grouping: Grouping, references: References | None = None
) -> Report:
    report = scored_report(runs, metric, grouping)
    by_traits: dict[str, list[ScoredRun]] = {}
    for run in report.runs:
        values = [run.traits.get(key) for key in (report.task or "", *report.keys)]
        by_traits.setdefault(json.dumps(values, sort_keys=True), []).append(run)
    members = [runs for runs in by_traits.values() if any(run.score is not None for run in runs)]
    members = grouping.in_order(members)
    report.members = [
        sorted((run for run in runs if run.score is not None), key=lambda run: run.status.seed or 0)
        for runs in members
    ]
    report.groups = list(map(_group, report.members))
    report.baseline = grouping.baseline(report.labels) if report.groups else None

    judge, fixed_judge = _judges(report, members)
    report.comparisons = judge.within_tasks(_pairs(report))
    report.warnings += [*grouping.notes, *withheld_notes(report, judge), *scoring_notes(report)]
    if len(report.tasks) > 1:
        if not report.settings.task:
            report.warnings.append(
                f"The task is taken to be `{report.task}`, and groups are compared only within "
                f"one. --task KEY names another, and --task {NO_TASK} compares them all."
            )
        aggregate(report, fixed_judge, references)
    elif references is not None:
        report.warnings.append("--normalize has no effect: there is only one task.")
    report.follow_up = follow_up(report)
    return report


def _judges(report: Report, members: list[list[ScoredRun]]) -> tuple[Judge, Judge]:
    """Return the judge within tasks, and one that sees no seed that was added for a result."""
    tasks, measure = [group.task for group in report.groups], _measure(report.settings)
    plans = [next((r.settings.rounds for r in runs if r.settings.rounds), None) for runs in members]
    if not any(plans):
        return (Judge(members, tasks, measure),) * 2

    def first_round(runs: list[ScoredRun], plan: dict[str, list[int]] | None) -> list[ScoredRun]:
        first = [r for r in runs if not plan or r.status.seed in plan["seeds"][: plan["looks"][0]]]
        return first if any(run.score is not None for run in first) else runs

    fixed = Judge(list(map(first_round, members, plans)), tasks, measure)
    if not plans[0] or any(plan != plans[0] for plan in plans):
        report.warnings.append(
            "These runs were not all planned together, so where seeds came in rounds, verdicts "
            "use only the first."
        )
        return fixed, fixed
    rounds = Rounds(**plans[0])
    report.looks, looks = rounds.looks, ", ".join(map(str, rounds.looks))
    note = f"Seeds came in rounds, so verdicts are those of the planned looks, at {looks} seeds."
    if len(report.tasks) > 1:
        note += " Those across tasks use the first round."
    if any(run.status.seed not in rounds.seeds for runs in members for run in runs):
        note += " Seeds beyond that plan have no say in them."
    report.warnings.append(note)
    return Judge(members, tasks, measure, rounds), fixed


def _measure(settings: ReportSettings) -> Measure:
    return Measure(settings.score, settings.mode == "max", settings.last)


def _group(runs: list[ScoredRun]) -> Group:
    scores, first = [run.score for run in runs if run.score is not None], runs[0]
    return Group(
        label=first.label,
        task=first.task,
        experiment=first.experiment,
        params=first.status.params,
        n=len(scores),
        scores=scores,
        mean=float(np.mean(scores)),
        ci=mean_interval(scores),
        median=float(np.median(scores)),
        iqm=float(iqm(scores)),
        runs=[run.status.id for run in runs],
        never_reached=sum(run.never_reached for run in runs),
    )


def _pairs(report: Report) -> list[Pair]:
    by_task: dict[str | None, list[int]] = {}
    for index, group in enumerate(report.groups):
        by_task.setdefault(group.task, []).append(index)
    if report.baseline:
        bases = (index for index, g in enumerate(report.groups) if g.label == report.baseline)
        return [(a, b) for b in bases for a in by_task[report.groups[b].task] if a != b]
    if sum(math.comb(len(each), 2) for each in by_task.values()) > _MOST_COMPARISONS:
        report.warnings.append(
            f"There are over {_MOST_COMPARISONS:,} pairs, so none is compared. "
            "Name a --baseline, or run the best few again with fresh seeds."
        )
        return []
    return [pair for each in by_task.values() for pair in itertools.combinations(each, 2)]
