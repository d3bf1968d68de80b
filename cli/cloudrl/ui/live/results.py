"""Holds the report and the searches that the live page shows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from cloudrl.analysis.report import Report
from cloudrl.analysis.study import Study
from cloudrl.control.policies.search.stored_result import search_summary
from cloudrl.core.errors import Refused
from cloudrl.core.group_by import group_by
from cloudrl.core.records import decode
from cloudrl.state.requests import Requests
from cloudrl.state.status import Status
from cloudrl.state.tuning import SearchSummary, Trial, Tuning
from cloudrl.ui.live.watched_experiment import WatchedExperiment, version_of


@dataclass(frozen=True)
class SearchProgress:
    tuning: Tuning
    trials: list[Trial]
    has_pick: bool  # which is then `tuning.best`
    scores: dict[str, float]  # by run id; a report leaves out those that did the choosing


@dataclass(frozen=True, eq=False)
class Results:
    """Holds the report and the searches, which rest on the runs that have ended."""

    report: Report | None = None
    refusal: str | None = None  # why there is no report
    searches: list[SearchProgress] = field(default_factory=list)

    @cached_property
    def scores(self) -> dict[tuple[str, str], float | None]:
        """Returns each run's score, by its experiment and id. Of several seeds it is the mean."""
        runs = self.report.runs if self.report else []
        choosing = {
            (search.tuning.experiment, id_): score
            for search in self.searches
            for id_, score in search.scores.items()
        }
        by_run = group_by(runs, lambda run: (run.experiment, run.status.id)).items()
        scores = {key: [run.score for run in own if run.score is not None] for key, own in by_run}
        return {**choosing, **{key: fmean(own) if own else None for key, own in scores.items()}}

    @cached_property
    def unscored(self) -> dict[tuple[str, str], str]:
        """Returns why each run that succeeded has no score."""
        runs = self.report.runs if self.report else []
        return {
            (run.experiment, run.status.id): run.left_out
            for run in runs
            if run.left_out and run.status.state == "succeeded"
        }


def results_of(study: Study, by_project: bool, searches: list[SearchProgress]) -> Results:
    if not any(v.state == "succeeded" for views in study.views.values() for v in views):
        return Results(refusal="No run has succeeded yet.", searches=searches)
    try:
        report = study.report(by_project)
    except Refused as error:
        return Results(refusal=str(error), searches=searches)
    # The page needs their scores alone, and the points are nearly all of the memory.
    report.runs = [
        replace(run, inner=(), points=None, placements=(), scored_steps=None) for run in report.runs
    ]
    report.members = []
    return Results(report, None, searches)


class WatchedSearch:
    """Follows an experiment's search, if it has one."""

    def __init__(self, experiment: WatchedExperiment) -> None:
        self._experiment = experiment
        self._summary: tuple[object, dict[str, Any]] = None, {}  # as of what, and the summary

    def read(self) -> SearchProgress | None:
        reader, views = self._experiment.reader, self._experiment.views
        if not any(plan.settings.is_search for plan in reader.plans):
            return None
        requests = Requests.read(reader)
        version = [*map(version_of, views.values()), requests.markers]
        if version != self._summary[0] or requests.live():  # a missing result is costly to work out
            self._summary = version, search_summary(reader, views, requests)
        if not self._summary[1]:
            return None
        summary, records = decode(SearchSummary, self._summary[1]), reader.records
        tuning = summary.tuning(Status(records.name, records.project, records.store.url, []))
        return SearchProgress(tuning, summary.ranked_trials, summary.has_pick, summary.scores)
