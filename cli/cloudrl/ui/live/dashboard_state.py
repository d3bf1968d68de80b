"""Holds all that the live page shows: one reading of the store."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.core.metrics.returns import return_metric
from cloudrl.core.store.manifest import RunFiles
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.points import RunPoints
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus
from cloudrl.ui.charts import Style
from cloudrl.ui.live.controller_panel import ControllerPanel
from cloudrl.ui.live.results import Results


@dataclass(frozen=True)
class WatchedRun:
    name: str  # which is unique among the experiments
    run: ScoredRun  # with its label and task, but no score
    files: RunFiles
    points: RunPoints
    view: RunView
    reader: StateReader

    @property
    def status(self) -> RunStatus:
        return self.run.status


@dataclass(frozen=True, eq=False)
class DashboardState:
    """Holds the watched runs and their results. Each update replaces it whole."""

    runs: dict[str, WatchedRun]
    settings: ReportSettings
    remaining: float | None = None  # seconds until the last run ends, estimated
    results: Results = field(default_factory=Results)
    unread: int = 0  # runs whose points have yet to be fetched
    controllers: tuple[ControllerPanel, ...] = ()
    palette: dict[str, Style] = field(default_factory=dict)  # by label
    losses: tuple[str, ...] = ()  # says which runs have gone since the page was first opened

    @cached_property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys(each.run.experiment for each in self.runs.values()))

    @cached_property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(each.run.task or "" for each in self.runs.values()))

    @cached_property
    def metrics(self) -> list[str]:
        """Returns the names of all metrics, even of runs whose report does not name them yet."""
        names = (name for e in self.runs.values() for name in e.status.metrics or e.points.tags)
        return sorted(set(names))

    @property
    def mode(self) -> str:
        """Returns `max` or `min`, whichever is better for the main metric."""
        report = self.results.report
        return report.mode if report else self.settings.objective.direction

    @cached_property
    def main_metric(self) -> str | None:
        report = self.results.report
        named = report.metric if report else self.settings.metric
        return named or return_metric(self.metrics) or next(iter(self.metrics), None)


def code(text: str) -> str:
    """Returns a short name for a text, which is safe in a URL and as an element's id."""
    return hashlib.blake2s(text.encode(errors="backslashreplace"), digest_size=6).hexdigest()
