"""Keeps the live page's state up to date with the store, which it never changes."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.study import Study
from cloudrl.core.errors import Refused
from cloudrl.core.store.manifest import RunFiles
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.estimates import with_estimates
from cloudrl.state.reader import StateReader
from cloudrl.ui.live.catalog import Scoring
from cloudrl.ui.live.continuity import Continuity
from cloudrl.ui.live.controller_panel import ControllerPanels
from cloudrl.ui.live.dashboard_state import DashboardState, WatchedRun
from cloudrl.ui.live.follower import Follower
from cloudrl.ui.live.results import WatchedSearch, results_of
from cloudrl.ui.live.watched_experiment import WatchedExperiment, version_of

log = logging.getLogger(__name__)

_SHOW_EVERY = 1.5  # seconds, while much is being read


class Watcher(Follower):
    """Follows some experiments, and publishes each new state as `dashboard`."""

    def __init__(
        self,
        readers: Sequence[StateReader],
        scoring_of: Callable[[StateReader], Scoring],
        by_project: bool = False,
        continuity: Continuity | None = None,
    ) -> None:
        super().__init__()
        self._scoring_of, self._by_project = scoring_of, by_project
        self._continuity = continuity or Continuity()
        self._controllers = ControllerPanels()
        self._experiments = [WatchedExperiment(reader) for reader in readers]
        self._searches = list(map(WatchedSearch, self._experiments))
        self._scoring: Scoring = ReportSettings(), ()
        self._scored_plans: list[str] | None = None  # as of which it has those settings
        self._looked = threading.Event()  # set once it has tried to read the runs' states
        self._shown: object = None
        self._judged: object = None
        self.dashboard = DashboardState({}, ReportSettings())

    @property
    def is_cheap_to_read(self) -> bool:
        return all(each.reader.records.backend.local_path("") for each in self._experiments)

    def check(self, with_runs: bool) -> None:
        """Raises Refused if the settings cannot be read, or `with_runs` if they do not fit."""
        self._read()
        if with_runs:
            self._show_states()

    def look(self) -> DashboardState:
        """Returns the latest state, and asks for an update. The store is read only on request."""
        self.want()
        self._looked.wait()
        return self.dashboard

    def close(self) -> None:
        super().close()
        self._looked.set()

    def update(self) -> None:
        try:
            self._read()
            if not self._looked.is_set():
                self._show_states()
        finally:
            self._looked.set()
        self._update_runs()
        controllers = self._controllers.read([each.reader for each in self._experiments])
        if controllers != self.dashboard.controllers:
            self._publish(controllers=controllers)

    def _show_states(self) -> None:
        """Publishes the runs' states, which need not wait for their points and results."""
        unread = sum(len(experiment.outdated()) for experiment in self._experiments)
        self.dashboard = replace(self._study_and_dashboard()[1], unread=unread)
        self._looked.set()

    def _update_runs(self) -> None:
        views = [view for each in self._experiments for view in each.views.values()]
        shown = [(view.run.key, version_of(view)) for view in views]
        origins = [each.check_origins(self._by_project) for each in self._experiments]
        searches = list(filter(None, (each.read() for each in self._searches)))
        origins += [self._scoring, searches]
        if (shown, origins) == self._shown and not any(view.held for view in views):
            return
        study, dashboard = self._study_and_dashboard()
        self._fetch_points(dashboard)
        judged = [each for each, view in zip(shown, views, strict=True) if not view.held]
        if (judged, len(views), origins) != self._judged:
            self._publish(results=results_of(study, self._by_project, searches))
        self._shown, self._judged = (shown, origins), (judged, len(views), origins)

    def _publish(self, **changes: Any) -> None:
        self.dashboard = replace(self.dashboard, **changes)

    def _read(self) -> None:
        for experiment in self._experiments:
            experiment.read()
        first = self._experiments[0].reader
        if (plans := [plan.id for plan in first.plans]) != self._scored_plans:
            try:  # a submission may bring other settings
                self._scoring = self._scoring_of(first)
            except Refused as error:
                if self._scored_plans is None:
                    raise
                log.warning("The page keeps its settings for scores. %s", error)
            self._scored_plans = plans

    def _study_and_dashboard(self) -> tuple[Study, DashboardState]:
        (settings, from_file), continuity = self._scoring, self._continuity
        views = {each.reader: each.views for each in self._experiments}
        empty = DashboardState({}, settings, losses=continuity.losses(views))
        try:
            study = Study.read(
                {reader: list(own.values()) for reader, own in views.items()},
                settings.model_copy(update={"x_axis": "steps"}),  # the page has its own
                from_file,
                dict(zip(views, (each.background for each in self._searches), strict=True)),
                continuity.departed(views),
            )
            labelled = study.labelled()
        except Refused:  # as when the last runs that --where took are removed
            self.dashboard, self._shown, self._judged = empty, None, None
            raise
        continuity.remember(study.runs)
        return study, self._with_runs(empty, labelled)

    def _with_runs(self, empty: DashboardState, labelled: list[ScoredRun]) -> DashboardState:
        runs, remaining = {}, None
        for experiment in self._experiments:
            records, followed = experiment.reader.records, experiment.reader.followed
            own = [run for run in labelled if run.experiment == experiment.reader.name]
            views = [experiment.views[run.status.id] for run in own]
            statuses, remaining = with_estimates([run.status for run in own], views)
            for run, view, status in zip(own, views, statuses, strict=True):
                name, files = f"{run.experiment}.{status.id}", RunFiles(records, view.run)
                points = followed[view.run.key]
                run = replace(run, status=status)
                runs[name] = WatchedRun(name, run, files, points, view, experiment.reader)
        return replace(
            empty,
            runs=runs,
            palette=self._continuity.palette(labelled),
            remaining=None if self._experiments[1:] else remaining,  # several may take turns
            results=self.dashboard.results,
            controllers=self.dashboard.controllers,
        )

    def _fetch_points(self, dashboard: DashboardState) -> None:
        """Fetches the new points and publishes the state, also on the way if that takes long."""
        outdated = {experiment: experiment.outdated() for experiment in self._experiments}
        unread, due = sum(map(len, outdated.values())), time.monotonic() + _SHOW_EVERY / 3
        for experiment, views in outdated.items():
            for _ in experiment.reader.stream(experiment.fetch_points, views):
                if self._closed.is_set():
                    raise Refused("The page was closed.")
                unread -= 1
                if time.monotonic() > due and self._judged is None:
                    self.dashboard = replace(dashboard, unread=unread)
                    due = time.monotonic() + _SHOW_EVERY
        self.dashboard = dashboard
