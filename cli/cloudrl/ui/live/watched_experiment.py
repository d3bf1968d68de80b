"""Follows the runs and points of one experiment in its store."""

import time
from functools import partial

from cloudrl.analysis.background import Background
from cloudrl.control.planning.background import read_background
from cloudrl.core.store.manifest import RunFiles
from cloudrl.state.parents import Parents
from cloudrl.state.points import RunPoints
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.staleness import Stale, Staleness

_RECHECK_IN_BUCKET = 60  # seconds; reading the stages before this one takes many requests


class WatchedExperiment:
    """Follows the runs and points of one experiment."""

    def __init__(self, reader: StateReader) -> None:
        self.reader = reader
        self.views: dict[str, RunView] = {}
        self._read_at: dict[str, object] = {}  # how each ended run stood when its points caught up
        self.background, self.stale = Background(), list[Stale | None]()
        self._checked: tuple[object, float] = None, 0  # as of what, and when

    def read(self) -> None:
        before, views = self.views, self.reader.read()
        if not all(_is_same_run(view, views.get(id_)) for id_, view in before.items()):
            # What the reader keeps may be of a run that was removed, and since submitted again.
            fresh = StateReader(self.reader.records, self.reader.root)
            fresh.archive, fresh.followed = self.reader.archive, self.reader.followed
            self.reader, views = fresh, fresh.read()
        records, followed = self.reader.records, {}
        for id_, view in views.items():
            # A later plan may have replaced the run's earlier attempts, as an import does.
            if id_ in before and before[id_].plan.id == view.plan.id:
                followed[view.run.key] = self.reader.followed[view.run.key]
            else:
                files, claim_of = RunFiles(records, view.run), partial(records.claimant, view.run)
                followed[view.run.key] = RunPoints(files, None, claim_of)
                self._read_at.pop(id_, None)
        self.reader.followed, self.views = followed, views

    def check_origins(self, by_project: bool) -> object:
        """Reads how the project and earlier stages stand, and returns what changes with them."""
        reader, views = self.reader, self.views
        ended = [version_of(view) for view in views.values() if not view.held]
        version = ended, Parents(reader).plans_of(views.values())
        is_due = time.monotonic() > self._checked[1] + _RECHECK_IN_BUCKET
        if version != self._checked[0] or is_due or reader.records.backend.local_path(""):
            self.stale = list(map(Staleness(reader, views, by_project).of, views.values()))
            is_search = any(plan.settings.is_search for plan in reader.plans)
            self.background = Background() if is_search else read_background(reader, views)
            self._checked = version, time.monotonic()
        return version[1], self.stale, self.background

    def outdated(self) -> list[RunView]:
        """Lists the runs that may have new points, so that every group soon has a curve."""
        views = (v for v in self.views.values() if self._read_at.get(v.run.id) != version_of(v))
        return sorted((view for view in views if view.attempts), key=lambda v: v.run.seed or 0)

    def fetch_points(self, view: RunView) -> None:
        self.reader.followed[view.run.key].update(view.attempts)
        if view.state != "running":
            self._read_at[view.run.id] = version_of(view)


def _is_same_run(before: RunView, now: RunView | None) -> bool:
    return now is not None and now.plan.id == before.plan.id and now.attempts >= before.attempts


def version_of(view: RunView) -> object:
    return view.plan.id, view.attempts, view.state, view.run.labels
