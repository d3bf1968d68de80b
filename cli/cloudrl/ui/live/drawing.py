"""Builds the live page's charts, as the user has asked for them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from cloudrl.analysis.curves import LiveCurve, live_curve
from cloudrl.analysis.inner_seeds import names_by_seed
from cloudrl.analysis.significance import Array
from cloudrl.analysis.thinning import downsampled
from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.returns import may_be_return, return_metric
from cloudrl.state.inner_seeds import mean_curve
from cloudrl.state.points import RunPoints
from cloudrl.ui.charts import MOST_BANDS
from cloudrl.ui.live.chart_choices import ChartChoices
from cloudrl.ui.live.dashboard_state import DashboardState, WatchedRun, code

MOST_CURVES = 60
MOST_SMALL_CHARTS = 24

_POINTS, _FEWEST_POINTS = 240, 60  # of a curve
_POINTS_IN_ALL = 8000  # past which many curves get fewer each
_MOST_TRACES = 100  # kept of one run
_UNITS = ((7200, 3600, "hours"), (180, 60, "minutes"), (-math.inf, 1, "seconds"))

# Each run's downsampled curves, with the version of its points that they were made from.
TraceCache = WeakKeyDictionary[RunPoints, tuple[int, dict[object, Array]]]


@dataclass(frozen=True)
class Chart:
    title: str
    curves: list[LiveCurve]  # the best first
    x_label: str
    unit: float  # of the x axis, in steps or seconds
    left_out: int  # configurations that it has no room for


class ChartBuilder:
    """Builds the charts of one state of the page, as the user has chosen them."""

    def __init__(self, dashboard: DashboardState, choices: ChartChoices, cache: TraceCache) -> None:
        self._dashboard, self._choices, self._cache = dashboard, choices, cache
        self._metric = choices.metric or dashboard.main_metric or ""
        is_picked = choices.task and choices.task in dashboard.tasks
        self._tasks = [choices.task] if is_picked else dashboard.tasks

    def charts(self) -> list[Chart]:
        """Draws the picked metric, on each task."""
        found = []
        for task in self._tasks:
            groups = self._groups(task)
            drawn = list(groups.values())[:MOST_CURVES]
            lines = sum(map(len, drawn)) if self._choices.seeds else len(drawn)
            room = _POINTS_IN_ALL / len(self._tasks) / (lines or 1)
            count = int(np.clip(room, _FEWEST_POINTS, _POINTS))
            title = task if len(self._tasks) > 1 else self._metric
            found.append(self._chart(title, self._metric, groups, MOST_CURVES, count))
        return found

    def other_charts(self) -> list[Chart]:
        """Draws the other metrics of the best configurations, if one task is shown."""
        if len(self._tasks) != 1:
            return []
        groups = self._groups(self._tasks[0])
        others = [name for name in self._dashboard.metrics if name != self._metric]
        return [
            self._chart(name, name, groups, MOST_BANDS, _FEWEST_POINTS)
            for name in others[:MOST_SMALL_CHARTS]
        ]

    def _groups(self, task: str) -> dict[str, list[WatchedRun]]:
        """Groups the shown runs by configuration. Of many groups, the best come first."""
        dashboard = self._dashboard
        on_task = (each for each in dashboard.runs.values() if (each.run.task or "") == task)
        groups = group_by((e for e in on_task if e.points.version), lambda each: each.run.label)
        sign, whole = -1 if dashboard.mode == "max" else 1, ChartChoices()

        def rank(label: str) -> float:
            traces = self._traces_of(whole, dashboard.main_metric or "", groups[label])
            numbers = [values[~np.isnan(values)] for _, values in traces if len(values)]
            ends = [values[-len(values) // 10 :].mean() for values in numbers]
            return sign * sum(ends) / len(ends) if ends else math.inf

        shown = [label for label in groups if code(label) not in self._choices.hide]
        in_order = sorted(shown, key=rank) if len(shown) > MOST_BANDS else shown
        return {label: groups[label] for label in in_order}

    def _chart(
        self, title: str, metric: str, groups: dict[str, list[WatchedRun]], most: int, count: int
    ) -> Chart:
        traces: dict[str, list[Array]] = {}
        choices, left_out = self._choices, 0
        for label, runs in groups.items():
            if len(traces) == most:
                left_out += 1
            elif any(map(np.size, own := self._traces_of(choices, metric, runs))):
                traces[label] = own
        unit, x_label = 1, "step"
        if choices.x == "time":
            end = max((x.max(initial=0) for own in traces.values() for x, _ in own), default=0)
            unit, x_label = next((size, name) for least, size, name in _UNITS if end > least)
        curves = [
            live_curve(label, [each / [[unit], [1]] for each in own], choices.smooth, count)
            for label, own in traces.items()
        ]
        return Chart(title, curves, x_label, unit, left_out)

    def _traces_of(
        self, choices: ChartChoices, metric: str, runs: Iterable[WatchedRun]
    ) -> list[Array]:
        """Returns each run's downsampled curve, which is empty if the run has no such values."""
        found = []
        for run in (run for run in runs if not run.points.damage):
            version, known = self._cache.get(run.points, (-1, {}))
            if version != run.points.version or len(known) > _MOST_TRACES:
                _, known = self._cache[run.points] = run.points.version, {}
            name = own_name(self._dashboard, run, metric)
            if (key := (name, choices.x, choices.zoom)) not in known:
                traces = _traces(run.points, name, choices, self._dashboard.settings.inner_seeds)
                known |= {(name, x, choices.zoom): trace for x, trace in traces.items()}
            found.append(known[key])
        return found


def own_name(dashboard: DashboardState, run: WatchedRun, metric: str) -> str:
    """Finds what a run calls a metric. As in a report, each script's return counts as the same."""
    own = run.status.metrics
    is_guessed = not dashboard.settings.metric and metric == dashboard.main_metric
    if metric in own or not (is_guessed and may_be_return(metric)):
        return metric
    return return_metric(own) or metric


def _traces(
    points: RunPoints, metric: str, choices: ChartChoices, pattern: str | None
) -> dict[str, Array]:
    """Downsamples a metric's points for each x axis, or only for the chosen one if it is zoomed."""
    series = points.curves(metric, timed=True)
    if not series and pattern:
        every = points.curves(timed=True)
        if names := names_by_seed(every, pattern).get(metric):
            series = {metric: mean_curve(every[name] for name in names.values())}
    rows = series.get(metric, next(iter(series.values()), np.empty((0, 3)))).T
    axes = {"steps": None, "time": np.maximum.accumulate(rows[2])}
    if choices.zoom:
        return {choices.x: downsampled(rows[:2], axes[choices.x], _POINTS, choices.zoom)}
    return {name: downsampled(rows[:2], times, _POINTS) for name, times in axes.items()}
