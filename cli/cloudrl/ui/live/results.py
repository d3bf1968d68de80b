"""Holds the report and the searches that the live page shows."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from cloudrl.analysis.background import Background, Search
from cloudrl.analysis.report import Report
from cloudrl.analysis.study import Study
from cloudrl.control.planning.background import read_background
from cloudrl.core.errors import Refused
from cloudrl.core.group_by import group_by
from cloudrl.state.requests import Requests
from cloudrl.ui.live.watched_experiment import WatchedExperiment, version_of


@dataclass(frozen=True, eq=False)
class Results:
    """Holds the report and the searches, which rest on the runs that have ended."""

    report: Report | None = None
    refusal: str | None = None  # why there is no report
    searches: list[Search] = field(default_factory=list)

    @cached_property
    def scores(self) -> dict[tuple[str, str], float | None]:
        """Returns each run's score, by its experiment and id. Of several seeds it is the mean."""
        runs = self.report.runs if self.report else []
        choosing = {
            (search.experiment, id_): score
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


def results_of(study: Study, by_project: bool, searches: list[Search]) -> Results:
    for search in searches:
        _ = search.importances  # here, so that no request of the browser's waits for them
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
        self._version: object = None
        self._own: Background | None = None

    @property
    def background(self) -> Background:
        return self._own or self._experiment.background

    def read(self) -> Search | None:
        reader, views = self._experiment.reader, self._experiment.views
        if not any(plan.settings.is_search for plan in reader.plans):
            self._version = self._own = None
            return None
        requests = Requests.read(reader)
        live, is_silent = requests.live(), requests.has_expired(next(requests.latest(), None))
        version = [*map(version_of, views.values()), requests.markers, live, is_silent]
        if version != self._version or live:  # a missing result is costly to work out
            unaided = copy(reader)
            unaided.followed = {}  # the page may not have fetched the points yet
            self._own, self._version = read_background(unaided, views), version
        return next(iter(self._own.searches), None) if self._own else None
