"""Renders the live page in parts, and sends a browser only the parts that it lacks."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from cloudrl.spec.labels import varying
from cloudrl.ui.live import chart_parts, result_parts, table
from cloudrl.ui.live.chart_choices import ChartChoices
from cloudrl.ui.live.dashboard_state import DashboardState, code
from cloudrl.ui.live.drawing import TraceCache
from cloudrl.ui.live.part import Context, Part, cause_of
from cloudrl.ui.live.run_panel import RunPanel
from cloudrl.ui.live.table_choices import TableChoices
from cloudrl.ui.live.watcher import Watcher
from cloudrl.ui.page import render_template
from cloudrl.ui.run_text import oversized_requests, warnings

_MOST_NOTICES = 8

Lines = list[str | int]  # a number stands for that line of the version which the browser has


class Rendered(NamedTuple):
    name: str
    inputs: object
    tag: str  # changes with the HTML
    lines: list[str]


class Parts:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._traces = TraceCache()
        self._latest: dict[str, Rendered] = {}
        self._earlier: dict[str, Rendered] = {}
        self._panel, self._panel_lock = RunPanel(), threading.Lock()

    @property
    def dashboard(self) -> DashboardState:
        return self._watcher.dashboard

    def page(self, query: Mapping[str, str], nonce: str) -> str:
        """Renders the frame, whose script asks for the parts."""
        charts, runs = ChartChoices.model_validate(query), TableChoices.model_validate(query)
        context = {"dashboard": self.dashboard, "choices": charts, "filter": runs.filter}
        return render_template("live/page.html", nonce=nonce, **context)

    def changed(
        self, query: Mapping[str, str], have: Collection[str]
    ) -> dict[str, tuple[str, Lines]]:
        """Returns the tag and lines of each part by its name, unless the browser has that tag."""
        state = self._watcher.look()
        render = partial(self._render, {"dashboard": state, "code": code})
        parts = [
            Part("head", state, lambda: _head(state)),
            *chart_parts.parts(state, query, self._traces),
            *result_parts.parts(state, query),
            *table.parts(state, query),
        ]
        with self._watcher.spill.lock:
            shown = list(map(render, parts))
        with self._panel_lock:  # it reads the store, which the rest must not wait for
            shown += map(render, self._panel.parts(state, query))
        lacking = (each for each in shown if each.tag not in have)
        return {each.name: (each.tag, self._new_in(each, have)) for each in lacking}

    def _new_in(self, part: Rendered, have: Collection[str]) -> Lines:
        """Replaces each line that the browser has already with that line's number."""
        earlier = self._earlier.get(part.name)
        known = earlier.lines if earlier and earlier.tag in have else []
        numbers = {line: number for number, line in enumerate(known)}
        return [numbers.get(line, line) for line in part.lines]

    def _render(self, shared: Context, part: Part) -> Rendered:
        name, inputs, context = part
        latest = self._latest.get(name)
        if not latest or latest.inputs != inputs:
            try:
                html = render_template(f"live/{name}.html", **(shared | context())).strip()
            except Exception as error:  # noqa: BLE001 (it is told in place, and the rest is shown)
                html = render_template("live/problem.html", part=name, cause=cause_of(error))
            tag = code(name + html)
            if latest and latest.tag != tag:
                self._earlier[name] = latest
            latest = self._latest[name] = Rendered(name, inputs, tag, html.split("\n"))
        return latest


def _head(dashboard: DashboardState) -> Context:
    runs = [each.status for each in dashboard.runs.values()]
    notices = [dashboard.problem] if dashboard.problem else []
    notices += [each.failure for each in dashboard.controllers if each.failure]
    notices += oversized_requests(runs)
    notices += [str(each.points.damage) for each in dashboard.runs.values() if each.points.damage]
    if any(run.warnings for run in runs):
        notices += warnings(runs, varying(runs))
    if (more := len(notices) - _MOST_NOTICES) > 1:
        notices[_MOST_NOTICES:] = [f"And {more:,} more, which `cloudrl status --all` shows."]
    return {"states": Counter(run.state for run in runs), "notices": notices}
