"""Computes the curves that the pages and the plot draw. A curve is NaN where it has no value."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from cloudrl.analysis.across_tasks import iqm_curve
from cloudrl.analysis.aggregate import normalised, on_every_task, scale, worst_and_best
from cloudrl.analysis.intervals import FEWEST_FOR_INTERVAL, mean_intervals
from cloudrl.analysis.report import Group, Report
from cloudrl.analysis.scoring import UNEQUAL_STEPS, ScoredRun
from cloudrl.analysis.significance import Array
from cloudrl.analysis.thinning import CURVE_POINTS, read_at, unbroken

_RESAMPLES = 500


@dataclass(frozen=True)
class Curve:
    label: str
    steps: Array  # or whatever else is on its x axis
    mean: Array
    low: Array  # its band: the 95% interval or, for a mean of too few seeds, their range
    high: Array

    @property
    def is_point(self) -> bool:
        return bool(self.steps[0] == self.steps[-1])

    @property
    def has_gap(self) -> bool:
        return bool(np.isnan(self.mean).any())


class AggregateCurves(NamedTuple):
    curves: list[Curve]
    is_share: bool  # x is a share of training, since the tasks differ in length
    ends_at_score: bool  # each curve's last point is its configuration's IQM in the report


def curves(report: Report, groups: Iterable[Group]) -> list[Curve]:
    """Averages each group over the steps at which all its seeds have values."""
    members = {id(group): runs for group, runs in zip(report.groups, report.members, strict=True)}
    found = []
    for group in groups:
        steps, values = _on_one_grid([run.curve for run in members[id(group)]])
        values = smoothed(steps, values, report.settings.smooth)
        mean = values.mean(axis=0)
        band = np.where(np.isnan(mean), np.nan, band_of(values))
        found.append(Curve(group.label, steps, mean, *band))
    return found


def read_for_figure(report: Report) -> None:
    """Reads the points that its curves need, so that it can be drawn once its runs are gone."""
    for run in chain.from_iterable(report.members):
        _ = run.curve, report.aggregates and run.scored_span


def aggregate_curves(report: Report) -> AggregateCurves:
    """Returns each configuration's IQM over all tasks, on the scale of the report's own.

    Where scores are final ones, each point is the score had the runs ended there.
    """
    whole = [[report.members[index] for index in each] for each in on_every_task(report).values()]
    thinned = {id(run): run.curve for tasks in whole for runs in tasks for run in runs}
    by_task = [
        [_numbers(thinned[id(run)]) for runs in own for run in runs]
        for own in zip(*whole, strict=True)
    ]
    lengths = np.array([max(run[0, -1] for run in runs) or 1 for runs in by_task])
    is_share = bool(lengths.max() > lengths.min() * UNEQUAL_STEPS)
    units = lengths if is_share else np.ones(len(lengths))
    scales = np.array(list(map(_curve_scale, [report] * len(by_task), report.tasks, by_task)))

    gridded = []
    for tasks in whole:
        task_of = np.repeat(np.arange(len(tasks)), list(map(len, tasks)))
        runs = [run for own in tasks for run in own]
        pairs = list(zip(runs, units[task_of], strict=True))
        steps, values = _on_one_grid([thinned[id(run)] / [[unit], [1]] for run, unit in pairs])
        spans = np.array([run.scored_span / unit for run, unit in pairs])
        gridded.append((task_of, runs, steps, values, spans))
    ends_at_score = report.settings.score.kind == "final" and all(
        np.allclose(spans[:, 1], steps[-1], rtol=UNEQUAL_STEPS - 1, atol=0)
        for _, _, steps, _, spans in gridded
    )

    found = []
    for total, (task_of, runs, steps, values, spans) in zip(
        report.aggregates, gridded, strict=True
    ):
        if ends_at_score:
            values = np.array(list(map(_running_score, runs, [steps] * len(runs), values, spans)))
        values = smoothed(steps, values, report.settings.smooth, keep_end=ends_at_score)
        values = normalised(values, *scales[task_of].T[:, :, None])
        by_seed = np.split(values, np.flatnonzero(np.diff(task_of)) + 1)
        mean, low, high = iqm_curve(by_seed, report.references is None, _RESAMPLES)
        if ends_at_score:
            low[-1], high[-1] = total.ci or (np.nan, np.nan)  # which is of more resamples
        found.append(Curve(total.label, steps, mean, low, high))
    return AggregateCurves(found, is_share, ends_at_score)


def profile_curves(report: Report) -> list[Curve]:
    found = []
    for each in report.profiles:
        band = [each.low, each.high] if each.low else np.full((2, len(each.fractions)), np.nan)
        found.append(Curve(each.label, *np.array([each.thresholds, each.fractions, *band])))
    return found


def _numbers(curve: Array) -> Array:
    return np.asarray(curve[:, ~np.isnan(curve[1])])


def band_of(seeds: Array) -> tuple[Array, Array]:
    """Returns the ends of the band around the mean of these rows."""
    is_few = np.count_nonzero(~np.isnan(seeds), axis=0) < FEWEST_FOR_INTERVAL
    ends = np.where(is_few, [np.fmin.reduce(seeds), np.fmax.reduce(seeds)], mean_intervals(seeds.T))
    return ends[0], ends[1]


def _curve_scale(report: Report, task: str | None, runs: list[Array]) -> tuple[float, float]:
    """Returns the values that become 0 and 1. A score that counts steps has none in their unit."""
    if not report.counts_steps:
        return scale(report, task)
    extremes = (pick(run[1]) for run in runs for pick in (np.min, np.max))
    return worst_and_best(extremes, report.mode == "max")


def _running_score(run: ScoredRun, steps: Array, values: Array, span: Array) -> Array:
    """Returns at each step the mean over a window as long as the one that scores the run."""
    ago = steps[:, None] - steps
    running = _averaged(values, (ago >= 0) & (ago <= span[1] - span[0]))
    running[steps == steps[-1]] = run.score
    return running


def _on_one_grid(runs: list[Array]) -> tuple[Array, Array]:
    """Reads the thinned runs at the same steps, which all of them reached."""
    spans = np.array([_numbers(run)[0, [0, -1]] for run in runs])
    start, end = spans[:, 0].max(), spans[:, 1].min()
    if start >= end:  # they share no stretch, so only where they end can be drawn
        return np.array([end]), np.array([_numbers(run)[1, -1:] for run in runs])
    if all(np.array_equal(run[0], runs[0][0]) for run in runs):
        # Between logged steps, noise partly cancels and the band would be too narrow.
        steps = runs[0][0, (runs[0][0] >= start) & (runs[0][0] <= end)]
    else:
        steps = np.linspace(start, end, CURVE_POINTS)
    return steps, np.array([read_at(run, steps) for run in runs])


def smoothed(steps: Array, runs: Array, smooth: float, keep_end: bool = False) -> Array:
    """Takes a moving average of each row. It is centred, so that it delays nothing."""
    if not smooth:
        return runs
    at = steps[:, None]
    reach = np.minimum(smooth * np.ptp(steps) / 2, steps[-1] - at if keep_end else np.inf)
    window = (np.abs(steps - at) <= reach * (1 + 1e-9)).astype(float)  # whatever the rounding
    return np.array([_averaged(values, window) for values in runs])


def _averaged(values: Array, window: Array) -> Array:
    """Averages each value with those that its row of the window marks, but not across a gap."""
    averaged = values.copy()
    for part in unbroken(~np.isnan(values)):
        averaged[part] = window[part, part] @ values[part] / window[part, part].sum(axis=1)
    return averaged
