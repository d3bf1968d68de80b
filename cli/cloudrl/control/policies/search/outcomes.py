"""Reads the outcomes of a search's runs, and scores them as a report would."""

from dataclasses import replace

import numpy as np

from cloudrl.analysis.build import scored_report
from cloudrl.analysis.chosen_metric import why_unread
from cloudrl.analysis.grouping import Grouping
from cloudrl.analysis.members import Member
from cloudrl.analysis.objections import to_group
from cloudrl.analysis.scoring import ScoredRun
from cloudrl.control.policies.search.history import Outcome
from cloudrl.core.errors import CloudrlError, did_you_mean
from cloudrl.core.metrics.files import no_metric_note
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.full_disk import lacked_room
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView

_MOST_METRICS = 30


def find_metric(reader: StateReader, view: RunView, settings: ReportSettings) -> str:
    """Finds the metric in the first run to succeed, so that a wrong name costs only that run."""
    member, named = _member(reader, view, settings), settings.metric
    names = list(member.run.status.metrics)
    metric = named or next(iter(member.returns), None)
    run = member.with_points(metric) if metric else member.run
    if metric and run.points is not None and not run.writers:
        return metric
    warned = why_unread([member.run.status])
    if not names:
        problem = f"In the first run to finish, {warned or no_metric_note(view.plan.settings)}."
    elif run.writers and (objection := to_group([run])):
        problem = f"The search cannot rank runs, as {objection.cause}. {objection.remedy}"
    else:
        hint = did_you_mean(metric or "", names) or f" It has: {', '.join(names[:_MOST_METRICS])}."
        what = f"'{metric}'" if metric else "that looks like a return"
        problem = f"The first run to finish has no metric {what}. Name one with --metric.{hint}"
        problem += f" Its warnings may say why: {warned}." if warned else ""
    raise CloudrlError(problem)


def read_outcome(
    reader: StateReader, view: RunView, metric: str | None, settings: ReportSettings
) -> Outcome:
    if lacked_room(reader.records, view):  # it has yet to have its say
        return Outcome()
    if metric is None or not view.attempts:
        return Outcome("failed")
    member = _member(reader, view, settings)
    member.run = replace(member.run, status=replace(member.run.status, state="succeeded"))
    run = member.with_points(metric)
    points = np.empty((0, 2)) if run.points is None else np.asarray(run.points).T
    if view.state != "succeeded":
        return Outcome("pruned" if view.state == "pruned" else "failed", None, points)

    def scored(run: ScoredRun) -> ScoredRun:
        grouping = Grouping(settings.model_copy(update={"task": None}))
        return scored_report([run], metric, grouping).runs[0]

    run, sign = scored(run), 1 if settings.maximises else -1
    if run.score is None:
        return Outcome("failed", None, points, run.left_out)
    if run.never_reached and view.run.role == "tuning":  # its score would only be its length
        return Outcome("finished", None, points, f"its {metric} never got there")
    names = [name for name in member.returns if name != metric] if not settings.metric else []
    others = {name: scored(member.with_points(name)).score for name in names}
    rivals = {name: sign * score for name, score in others.items() if score is not None}
    return Outcome("finished", sign * run.score, points, None, rivals, to_group([run]))


def _member(reader: StateReader, view: RunView, settings: ReportSettings) -> Member:
    return Member.read(reader, view, reader.details([view])[0], inner_seeds=settings.inner_seeds)
