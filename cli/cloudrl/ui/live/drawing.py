"""Builds the live page's charts, as the user has asked for them."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from cloudrl.analysis.buckets import run_buckets
from cloudrl.analysis.live_curves import LiveCurve, Trace, live_curve
from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.returns import may_be_return, return_metric
from cloudrl.spec.labels import SHORT_ID
from cloudrl.state.points import RunPoints
from cloudrl.ui.charts import MOST_BANDS
from cloudrl.ui.live.chart import Chart
from cloudrl.ui.live.chart_choices import ChartChoices
from cloudrl.ui.live.dashboard_state import DashboardState, WatchedRun, code

MOST_CURVES = 60
MOST_PREVIEWS = 24

_POINTS, _FEWEST_POINTS = 240, 60  # of a curve
_POINTS_IN_ALL = 8000  # past which many curves get fewer each
_MOST_TRACES = 40  # kept of one run
_GUTTER = 16  # pixels between charts

# Each run's latest curves, with the version of its points that they were made from.
TraceCache = WeakKeyDictionary[RunPoints, tuple[int, dict[object, Trace]]]
Groups = dict[str, list[WatchedRun]]  # by configuration


class Grid(NamedTuple):
    """Holds charts that lie side by side."""

    charts: list[Chart]
    columns: int


class ChartBuilder:
    """Builds the charts of one state of the page, as the user has chosen them."""

    def __init__(self, dashboard: DashboardState, choices: ChartChoices, cache: TraceCache) -> None:
        self._dashboard, self._choices, self._cache = dashboard, choices, cache
        self.metrics = choices.metrics(dashboard.metrics, dashboard.main_metric)
        self.tasks = choices.tasks(dashboard.tasks)
        self._by_task: dict[str, Groups] = {}

    @property
    def other_metrics(self) -> list[str]:
        """Lists those that match the search. Deep names, of which RLlib has hundreds, come last."""
        found = self._choices.found(self._dashboard.metrics)
        return sorted((m for m in found if m not in self.metrics), key=lambda m: m.count("/"))

    def grids(self) -> list[Grid]:
        """Draws the picked metrics: on one task in one grid, and on several in a grid each."""
        rows = [[(metric, task) for task in self.tasks] for metric in self.metrics]
        if len(self.tasks) == 1:
            rows = [[first for first, *_ in rows]]
        return [self._grid(row) for row in rows if row]

    def previews(self) -> Grid:
        """Draws other metrics small, for the best configurations on the first task with each."""
        columns, width = self._columns(220 if self._choices.width > 600 else 170, MOST_PREVIEWS)
        charts = []
        for metric in self.other_metrics[:MOST_PREVIEWS]:
            runs = (e for e in self._dashboard.runs.values() if metric in e.status.metrics)
            logging = {each.run.task or "" for each in runs}
            task = next((task for task in self.tasks if task in logging), self.tasks[0])
            charts.append(self._chart(metric, task, (width, 130), _FEWEST_POINTS, is_small=True))
        return Grid(charts, columns)

    def _columns(self, narrowest: int, most: int) -> tuple[int, int]:
        """Returns how many charts fit side by side, and the width of each."""
        columns = min(max(self._choices.width // narrowest, 1), most)
        return columns, (self._choices.width - _GUTTER * (columns - 1)) // columns

    def _grid(self, drawn: list[tuple[str, str]]) -> Grid:
        columns, width = self._columns(340, len(drawn))
        size = width, 232 if len(drawn) > 1 or width < 600 else 332
        counts = [self._count(self._groups(task)) for _, task in drawn]
        charts = [self._chart(*each, size, n) for each, n in zip(drawn, counts, strict=True)]
        return Grid(charts, columns)

    def _count(self, groups: Groups) -> int:
        """Returns how many points each curve of these groups gets."""
        sizes = sorted(map(len, groups.values()))[-MOST_CURVES:]
        lines = sum(sizes) if self._choices.seeds else len(sizes)
        room = _POINTS_IN_ALL / (len(self.tasks) * len(self.metrics) * lines or 1)
        return int(np.clip(room, _FEWEST_POINTS, _POINTS))

    def _groups(self, task: str) -> Groups:
        """Groups the shown runs by configuration. Of many groups, the best come first."""
        if task in self._by_task:
            return self._by_task[task]
        dashboard = self._dashboard
        on_task = (each for each in dashboard.runs.values() if (each.run.task or "") == task)
        begun = (each for each in on_task if each.points.version and not each.points.damage)
        every = group_by(begun, lambda each: each.run.label)
        groups = {label: every[label] for label in every if code(label) not in self._choices.hide}
        count = self._count(groups)  # as in the chart, so that a curve is fetched once for both
        sign, main = -1 if dashboard.mode == "max" else 1, dashboard.main_metric or ""

        def rank(label: str) -> float:
            means = (self._trace(run, main, count).buckets.mean for run in groups[label])
            numbers = (values[~np.isnan(values)] for values in means)
            ends = [values[-len(values) // 10 :].mean() for values in numbers if len(values)]
            return sign * sum(ends) / len(ends) if ends else math.inf

        in_order = sorted(groups, key=rank) if len(groups) > MOST_BANDS else groups
        self._by_task[task] = {label: groups[label] for label in in_order}
        return self._by_task[task]

    def _chart(
        self, metric: str, task: str, size: tuple[int, int], count: int, is_small: bool = False
    ) -> Chart:
        choices, curves, left_out = self._choices, list[LiveCurve](), 0
        # A zoom reads the runs' exact points, which for every preview would take too long.
        zoom = None if is_small else choices.zoom_of(task)

        def trace(run: WatchedRun) -> Trace:
            return self._trace(run, metric, count, choices.x, zoom)

        if zoom:  # so that a bucket is asked for several runs at a time
            drawn = chain(*list(self._groups(task).values())[:MOST_CURVES])
            for reader, own in group_by(drawn, lambda run: run.reader).items():
                list(reader.stream(trace, own))
        for label, runs in self._groups(task).items():
            if len(curves) == (MOST_BANDS if is_small else MOST_CURVES):
                left_out += 1
                continue
            named = dict(zip(_names(runs), map(trace, runs), strict=True))
            if curve := live_curve(label, named, count, choices.smooth, zoom):
                curves.append(curve)
        is_timed, seeds = choices.x == "time", choices.seeds and not is_small
        return Chart(metric, task, curves, left_out, *size, is_timed, choices.log, seeds, zoom)

    def _trace(
        self,
        run: WatchedRun,
        metric: str,
        count: int,
        x_axis: str = "steps",
        zoom: tuple[float, float] | None = None,
    ) -> Trace:
        version, known = self._cache.get(run.points, (-1, {}))
        if version != run.points.version:
            _, known = self._cache[run.points] = run.points.version, {}
        key = own_name(self._dashboard, run, metric), count, x_axis, zoom
        inner_seeds = self._dashboard.settings.inner_seeds
        known[key] = (
            known.pop(key) if key in known else Trace(run_buckets(run.points, *key, inner_seeds))
        )
        if len(known) > _MOST_TRACES:
            del known[next(iter(known))]  # the one that was used longest ago
        return known[key]


def own_name(dashboard: DashboardState, run: WatchedRun, metric: str) -> str:
    """Finds what a run calls a metric. As in a report, each script's return counts as the same."""
    own = run.status.metrics
    is_guessed = not dashboard.settings.metric and metric == dashboard.main_metric
    if metric in own or not (is_guessed and may_be_return(metric)):
        return metric
    return return_metric(own) or metric


def _names(runs: list[WatchedRun]) -> Iterable[str]:
    """Names a configuration's runs by their seeds, or by their ids where that would not do."""
    seeds = [run.status.seed for run in runs]
    if None in seeds or len(set(seeds)) < len(seeds):
        return (f"run {run.status.id[:SHORT_ID]} of {run.run.experiment}" for run in runs)
    return (f"seed {seed}" for seed in seeds)
