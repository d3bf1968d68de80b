"""Keeps the live page's state up to date with the store, which it never changes."""

import logging
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from cloudrl.analysis.study import Study
from cloudrl.core.store.manifest import RunFiles
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.estimates import with_estimates
from cloudrl.state.points import SpillFile
from cloudrl.state.reader import StateReader
from cloudrl.ui.live.controller_panel import ControllerPanels
from cloudrl.ui.live.dashboard_state import DashboardState, WatchedRun
from cloudrl.ui.live.part import cause_of
from cloudrl.ui.live.results import Results, WatchedSearch, results_of
from cloudrl.ui.live.watched_experiment import WatchedExperiment, version_of

log = logging.getLogger(__name__)

_PAUSE_IN_FOLDER, _PAUSE_IN_BUCKET = 1, 10  # seconds; a runner tells a bucket no more often
_SHARE = 0.2  # the most of a core that keeping up may take
_LONGEST_PAUSE = 20
_SHOW_EVERY = 1.5  # seconds, while much is being read


class Watcher:
    """Reads the store again and again, and publishes each new state as `dashboard`."""

    def __init__(
        self,
        readers: Sequence[StateReader],
        settings: ReportSettings,
        from_file: Collection[str],
        by_project: bool = False,
    ) -> None:
        self._by_project = by_project
        self.spill, self._controllers = SpillFile(), ControllerPanels()
        self._experiments = [WatchedExperiment(reader, self.spill) for reader in readers]
        self._searches = list(map(WatchedSearch, self._experiments))
        # Verdicts do not depend on it, and the page has its own.
        self._scoring = settings.model_copy(update={"x_axis": "steps"})
        self._settings, self._from_file = settings, from_file
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._shown: object = None
        self._judged: object = None
        self.dashboard = DashboardState({}, settings)

    @classmethod
    def open(
        cls,
        readers: Sequence[StateReader],
        settings: ReportSettings,
        from_file: Collection[str],
        by_project: bool = False,
    ) -> "Watcher":
        """Reads the runs' states. Their points and the results come with the first `update`."""
        watcher = cls(readers, settings, from_file, by_project)
        watcher._read()
        unread = sum(len(experiment.outdated()) for experiment in watcher._experiments)
        watcher.dashboard = replace(watcher._dashboard(watcher._study(), Results()), unread=unread)
        return watcher

    def look(self) -> DashboardState:
        """Returns the latest state, and asks for an update. The store is read only on request."""
        self._wanted.set()
        return self.dashboard

    def update_until_closed(self) -> None:
        """Updates the dashboard until `close`, and through any outage."""
        in_folders = all(e.reader.records.backend.local_path("") for e in self._experiments)
        shortest = _PAUSE_IN_FOLDER if in_folders else _PAUSE_IN_BUCKET
        while self._wanted.wait() and not self._closed.is_set():
            self._wanted.clear()
            began, was_loading = time.thread_time(), self._judged is None
            try:
                self.update()
            except Exception as error:  # noqa: BLE001 (the page and the terminal both tell of it)
                self._show_error(error)
            spent = 0 if was_loading else time.thread_time() - began
            self._closed.wait(min(max(shortest, spent / _SHARE), _LONGEST_PAUSE))

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        self.spill.close()

    def update(self) -> None:
        self._update_runs()
        # A search stores its result after its runs have ended, and one without it needs the points.
        searches = list(filter(None, (each.read() for each in self._searches)))
        if searches != self.dashboard.results.searches:
            self._publish(results=replace(self.dashboard.results, searches=searches))
        controllers = self._controllers.read([each.reader for each in self._experiments])
        if controllers != self.dashboard.controllers:
            self._publish(controllers=controllers)

    def _update_runs(self) -> None:
        self._read()
        views = [view for each in self._experiments for view in each.views.values()]
        shown = [(view.run.key, version_of(view)) for view in views]
        origins = [each.check_origins(self._by_project) for each in self._experiments]
        if (shown, origins) == self._shown and not any(view.held for view in views):
            if self.dashboard.problem:
                self._publish(problem=None)
            return
        study = self._study()
        self._fetch_points(self._dashboard(study, self.dashboard.results))
        judged = [each for each, view in zip(shown, views, strict=True) if not view.held]
        if (judged, len(views), origins) != self._judged:
            searches = self.dashboard.results.searches
            self._publish(results=results_of(study, self._by_project, searches))
        self._shown, self._judged = (shown, origins), (judged, len(views), origins)

    def _publish(self, **changes: Any) -> None:
        self.dashboard = replace(self.dashboard, **changes)

    def _read(self) -> None:
        for experiment in self._experiments:
            experiment.read()

    def _study(self) -> Study:
        views = {each.reader: list(each.views.values()) for each in self._experiments}
        backgrounds = {each.reader: each.background for each in self._experiments}
        return Study.read(views, self._scoring, self._from_file, backgrounds)

    def _dashboard(self, study: Study, results: Results) -> DashboardState:
        labelled, runs, remaining = study.labelled(), {}, None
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
        remaining = None if self._experiments[1:] else remaining  # several may take turns
        controllers = self.dashboard.controllers
        return DashboardState(runs, self._settings, remaining, results, controllers=controllers)

    def _fetch_points(self, dashboard: DashboardState) -> None:
        """Fetches the new points and publishes the state, also on the way if that takes long."""
        outdated = {experiment: experiment.outdated() for experiment in self._experiments}
        unread, due = sum(map(len, outdated.values())), time.monotonic() + _SHOW_EVERY / 3
        for experiment, views in outdated.items():
            for _ in experiment.reader.stream(experiment.fetch_points, views):
                unread -= 1
                if time.monotonic() > due and self._judged is None:
                    self.dashboard = replace(dashboard, unread=unread)
                    due = time.monotonic() + _SHOW_EVERY
        self.dashboard = dashboard

    def _show_error(self, error: Exception) -> None:
        if self._closed.is_set():
            return
        problem = f"{cause_of(error)}. Trying again; the page may be out of date."
        if problem != self.dashboard.problem:
            log.warning("%s", problem)
        self._publish(problem=problem)
