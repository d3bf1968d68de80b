"""Lists the parts of the page of some experiments, and renders them from its watcher's state."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from cloudrl.spec.labels import varying
from cloudrl.ui.live import chart_parts, result_parts, table
from cloudrl.ui.live.chart_choices import ChartChoices
from cloudrl.ui.live.dashboard_state import DashboardState
from cloudrl.ui.live.drawing import TraceCache
from cloudrl.ui.live.part import Context, Part
from cloudrl.ui.live.rendering import Changes, Renderer
from cloudrl.ui.live.run_panel import RunPanel
from cloudrl.ui.live.study_panel import StudyPanel
from cloudrl.ui.live.table_choices import TableChoices
from cloudrl.ui.live.watcher import Watcher
from cloudrl.ui.run_text import oversized_requests, warnings

_MOST_NOTICES = 8


def frame_context(query: Mapping[str, str]) -> Context:
    """Returns the choices that the frame's own controls begin with."""
    charts, runs = ChartChoices.model_validate(query), TableChoices.model_validate(query)
    return {"choices": charts, "filter": runs.filter}


class Parts:
    def __init__(self, watcher: Watcher) -> None:
        self.watcher, self._renderer = watcher, Renderer()
        self._traces, self._lock = TraceCache(), threading.Lock()
        self._panel, self._panel_lock = RunPanel(), threading.Lock()

    def changed(
        self, query: Mapping[str, str], have: Collection[str], studies: Sequence[StudyPanel]
    ) -> Changes:
        state, problem = self.watcher.look(), self.watcher.problem
        shared: Context = {"dashboard": state}
        parts = [
            Part("head", (state, problem, studies), lambda: _head(state, problem, studies)),
            *chart_parts.parts(state, query, self._traces),
            *result_parts.parts(state, query),
            *table.parts(state, query),
        ]
        with self._lock:
            changes = self._renderer.changes(parts, shared, have)
        with self._panel_lock:  # it reads the store, which the rest must not wait for
            return changes | self._renderer.changes(self._panel.parts(state, query), shared, have)

    def close(self) -> None:
        self.watcher.close()


def _head(dashboard: DashboardState, problem: str | None, studies: Sequence[StudyPanel]) -> Context:
    runs = [each.status for each in dashboard.runs.values()]
    of_studies = {it.job for study in studies if study.state for it in study.state.controllers}
    controllers = [each for each in dashboard.controllers if each.job not in of_studies]
    notices = [problem] if problem else []
    notices += dashboard.losses
    notices += [each.failure for each in controllers if each.failure]
    notices += oversized_requests(runs)
    notices += [str(each.points.damage) for each in dashboard.runs.values() if each.points.damage]
    if any(run.warnings for run in runs):
        notices += warnings(runs, varying(runs))
    if (more := len(notices) - _MOST_NOTICES) > 1:
        notices[_MOST_NOTICES:] = [f"And {more:,} more, which `cloudrl status --all` shows."]
    return {
        "states": Counter(run.state for run in runs),
        "notices": notices,
        "panels": studies,
        "controllers": controllers,
        "blank": None if runs or problem else _without_runs(dashboard, studies),
    }


def _without_runs(dashboard: DashboardState, studies: Sequence[StudyPanel]) -> str:
    if studies and not dashboard.losses:
        return "This stage has no runs yet. Click any stage above to open it."
    return "There are no runs. Any that are submitted under this name will appear here."
