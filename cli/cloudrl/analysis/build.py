"""Turns runs into a report: scores, groups, verdicts and warnings."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from cloudrl.analysis import error_budget
from cloudrl.analysis.aggregate import aggregate, compared_pairs, on_every_task
from cloudrl.analysis.grouping import Grouping
from cloudrl.analysis.inner_seeds import inner_seed_notes
from cloudrl.analysis.intervals import iqm, mean_interval
from cloudrl.analysis.judge import Judge
from cloudrl.analysis.measures import Measure
from cloudrl.analysis.notes import scoring_notes, withheld_notes
from cloudrl.analysis.objections import to_unfinished
from cloudrl.analysis.remark import Remark
from cloudrl.analysis.report import Group, Overall, References, Report
from cloudrl.analysis.scoring import DEFAULT_LAST, ScoredRun, score_runs
from cloudrl.analysis.sequential import Rounds
from cloudrl.analysis.significance import Share
from cloudrl.analysis.statistics import Pair
from cloudrl.analysis.submit_line import follow_up
from cloudrl.analysis.traits import NO_TASK
from cloudrl.core.errors import first_few
from cloudrl.core.group_by import group_by
from cloudrl.spec.report_settings import ReportSettings

_MOST_COMPARISONS = 50_000
_MOST_WITH_ALL_VERDICTS = 100

Place = tuple[str, str | None]  # a configuration and a task


def scored_report(runs: list[ScoredRun], metric: str, grouping: Grouping) -> Report:
    """Starts a report: it names the runs' tasks and scores them, but compares nothing yet."""
    settings = grouping.settings
    runs, task, keys = grouping.named(runs)
    last = settings.last or DEFAULT_LAST
    report = Report(metric, settings.objective.direction, last, task, runs, keys, settings=settings)
    if settings.score.kind == "final":
        report.runs, report.stretches = score_runs(runs, metric, settings.last)
    else:
        report.runs, report.stretches = _measure(settings).score(runs, metric)
    return report


def build_report(
    runs: list[ScoredRun],
    metric: str,
    grouping: Grouping,
    references: References | None = None,
    doubts: Iterable[Callable[[Report], None]] = (),
) -> Report:
    """Builds a whole report. Each of the `doubts` is a check that may withhold verdicts."""
    report = scored_report(runs, metric, grouping)
    keys = report.task or "", *report.keys
    alike = group_by(report.runs, lambda r: json.dumps([*map(r.traits.get, keys)], sort_keys=True))
    members = [runs for runs in alike.values() if any(run.score is not None for run in runs)]
    members = grouping.in_order(members)
    report.members = [
        sorted((run for run in runs if run.score is not None), key=lambda run: run.status.seed or 0)
        for runs in members
    ]
    report.groups = list(map(_group, report.members, members))
    report.baseline = grouping.baseline(report.labels) if report.groups else None

    judge, fixed_judge = _judges(report, members)
    # Verdicts that are yet to come keep their part of the chance of error.
    waiting = {(run.label, run.task) for run in report.runs if run.is_unfinished}
    expected = list(waiting.union((group.label, group.task) for group in report.groups))
    within = _share(report, expected, set() if report.is_planned else waiting)
    if len({task for _, task in expected}) > 1:
        within = within.of(error_budget.WITHIN_TASKS)
    report.comparisons = judge.within_tasks(_pairs(report), within)
    if not report.is_planned:
        report.looks = _unplanned_looks(report, judge)
    report.warnings += [*grouping.notes, *scoring_notes(report)]
    report.warnings += inner_seed_notes(report.scored, metric, report.settings.inner_seeds)
    if len(report.tasks) > 1:
        if not report.settings.task:
            report.warnings.append(
                Remark(
                    f"The task is taken to be `{report.task}`, and groups are compared only within "
                    f"one. --task KEY names another, and --task {NO_TASK} compares them all."
                )
            )
        aggregate(report, references)
        report.overall = _overall(report, fixed_judge)
    elif references is not None:
        report.warnings.append("--normalize has no effect: there is only one task.")
    for doubt in doubts:
        doubt(report)
    report.warnings[:0] = withheld_notes(report, judge)
    report.follow_up = follow_up(report)
    return report


def _share(report: Report, groups: Sequence[Place], waiting: Collection[Place]) -> Share:
    """Returns the share of the error budget that goes to the pairs whose runs have all ended."""

    def pairs(places: Sequence[Place]) -> int:
        sizes = Counter(task for _, task in places).values()
        return sum(size - 1 if report.baseline else math.comb(size, 2) for size in sizes)

    ready = pairs([place for place in groups if place not in waiting])
    share = ready / pairs(groups) if ready else 1
    return Share(share, share)


def _unplanned_looks(report: Report, judge: Judge) -> list[int]:
    """Lists the seeds at each look of the comparison with the most looks, if it had several."""
    found = (judge.looks([each.a], [each.b]) for each in report.comparisons)
    looks = [round(size) for size in max(found, key=len, default=())]
    if len(looks) < 2:
        return []
    sizes = first_few(list(map(str, looks)))
    report.warnings.append(
        f"Seeds were added after a verdict could be seen, so the corrected p allows for looks at "
        f"{sizes} seeds. Seeds that are planned with --max-seeds find smaller gaps."
    )
    return looks


def _overall(report: Report, judge: Judge) -> list[Overall]:
    whole = on_every_task(report)
    labels = list(whole)
    if len(labels) > _MOST_WITH_ALL_VERDICTS and not report.baseline:
        report.warnings.append(
            "So many configurations get verdicts across tasks only against a --baseline."
        )
        return []
    # A task on which nothing has finished has no group, so the judge cannot know of it.
    unfinished = (run for run in report.runs if run.is_unfinished)
    first = (run for run in unfinished if _is_in_first_round(run, run.settings.rounds))
    waiting = group_by(first, lambda run: run.label)
    places: list[Place] = [(label, None) for label in dict.fromkeys([*labels, *waiting])]
    share = _share(report, places, {(label, None) for label in waiting})
    pairs = [(labels[a], labels[b]) for a, b in compared_pairs(labels, report.baseline)]
    found = []
    for each in judge.across_tasks(whole, pairs, share.of(error_budget.ACROSS_TASKS)):
        objection = to_unfinished(waiting.get(each.a) or waiting.get(each.b, []))
        found.append(Overall(each.a, each.b).withhold(objection) if objection else each)
    return found


def _is_in_first_round(run: ScoredRun, plan: dict[str, list[int]] | None) -> bool:
    return not plan or run.status.seed in plan["seeds"][: plan["looks"][0]]


def _judges(report: Report, members: list[list[ScoredRun]]) -> tuple[Judge, Judge]:
    """Returns the judge within tasks, and one that sees only the first round of seeds."""
    measure = _measure(report.settings)
    plans = [next((r.settings.rounds for r in runs if r.settings.rounds), None) for runs in members]
    if not any(plans):
        return (Judge(members, measure),) * 2

    def first_round(runs: list[ScoredRun], plan: dict[str, list[int]] | None) -> list[ScoredRun]:
        first = [run for run in runs if _is_in_first_round(run, plan)]
        return first if any(run.score is not None for run in first) else runs

    fixed = Judge(list(map(first_round, members, plans)), measure)
    if not plans[0] or any(plan != plans[0] for plan in plans):
        report.warnings.append(
            "These runs were not all planned together, so where seeds came in rounds, verdicts "
            "use only the first."
        )
        return fixed, fixed
    rounds = Rounds(**plans[0])
    report.is_planned = True
    report.looks, looks = rounds.looks, ", ".join(map(str, rounds.looks))
    note = f"Seeds came in rounds, so verdicts are those of the planned looks, at {looks} seeds."
    if len(report.tasks) > 1:
        note += " Those across tasks use the first round."
    if any(run.status.seed not in rounds.seeds for runs in members for run in runs):
        note += " Seeds beyond that plan have no say in them."
    report.warnings.append(note)
    return Judge(members, measure, rounds), fixed


def _measure(settings: ReportSettings) -> Measure:
    return Measure(settings.score, settings.objective.maximises, settings.last)


def _group(runs: list[ScoredRun], with_unscored: list[ScoredRun]) -> Group:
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
        missing=len(with_unscored) - len(runs),
    )


def _pairs(report: Report) -> list[Pair]:
    by_task = group_by(range(len(report.groups)), lambda index: report.groups[index].task)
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
