"""The curves that the pages and the plot draw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cloudrl.analysis.aggregate import normalised, on_every_task, worst_and_best
from cloudrl.analysis.report import Group, Report
from cloudrl.analysis.scoring import CURVE_POINTS, UNEQUAL_STEPS, ScoredRun, is_finite
from cloudrl.analysis.significance import Array, margin
from cloudrl.analysis.statistics import iqm

_RESAMPLES = 500
_SLACK = 0.02  # of a curve's length: episodes end when they will, so no two runs end together


@dataclass(frozen=True)
class Curve:
    label: str
    steps: Array  # or whatever else is on its x axis
    mean: Array
    low: Array  # the 95% interval at each step, which is the mean itself for one seed
    high: Array

    @property
    def is_point(self) -> bool:
        return bool(self.steps[0] == self.steps[-1])


@dataclass(frozen=True)
class LiveCurve(Curve):
    """The curve of runs that need not have come equally far. The band of two is their range."""

    seeds: Array  # a row a run, which is NaN where that run has not been
    counts: Array  # of the runs in the mean, at each step

    @property
    def whole(self) -> int:
        """How many of its steps come before the first run ends."""
        return int(np.flatnonzero(self.counts == self.counts.max())[-1]) + 1

    @property
    def is_partial(self) -> bool:
        return self.whole < len(self.steps)


def live_curve(label: str, runs: Sequence[Array], smooth: float, count: int) -> LiveCurve:
    """Average, at each of `count` steps, the runs that cover it. Each has rows of x and values."""
    start, end = min(run[0, 0] for run in runs), max(run[0, -1] for run in runs)
    steps, slack = np.linspace(start, end, count), (end - start) * _SLACK
    seeds = np.array([np.interp(steps, *run) for run in runs])
    covered = np.array([(steps >= x[0] - slack) & (steps <= x[-1] + slack) for x, _ in runs])
    if smooth:
        window = _window(count, smooth).astype(float)
        seeds = (seeds * covered) @ window / np.maximum(covered @ window, 1)
    steps, seeds, covered = (each[..., covered.any(axis=0)] for each in (steps, seeds, covered))
    counts = covered.sum(axis=0)
    mean, freedom = (seeds * covered).sum(axis=0) / counts, np.maximum(counts - 1, 1)
    error = np.sqrt((((seeds - mean) * covered) ** 2).sum(axis=0) / freedom / counts)
    # The interval of two runs is 13 times their gap, and would cover the chart.
    half = error * np.where(counts > 2, margin(1, np.arange(1, len(runs) + 1))[freedom - 1], 1)
    seeds = np.where(covered, seeds, np.nan)
    return LiveCurve(label, steps, mean, mean - half, mean + half, seeds, counts)


def thinned(x: Array, values: Array, count: int) -> Array:
    """Average the finite points in each of `count` equal stretches of x, which is in order."""
    if not (usable := is_finite(values) & np.isfinite(x)).all():
        x, values = x[usable], values[usable]
    if not len(x):
        return np.empty((2, 0))
    starts = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], count, endpoint=False)))
    sums = [np.add.reduceat(each, starts) for each in (x, values)]
    return np.asarray(sums / np.diff(starts, append=len(x)))


def curves(report: Report, groups: Iterable[Group]) -> list[Curve]:
    """Average each group over the steps that all its seeds reached, so that none is made up."""
    members = {id(group): runs for group, runs in zip(report.groups, report.members, strict=True)}
    found = []
    for group in groups:
        steps, values = _on_one_grid(_drawn(members[id(group)]), report.settings.smooth)
        mean, n = values.mean(axis=0), group.n
        half = margin(values.std(axis=0, ddof=1) / n**0.5, n - 1) if n > 1 else 0
        found.append(Curve(group.label, steps, mean, mean - half, mean + half))
    return found


def aggregate_curves(report: Report) -> tuple[list[Curve], bool]:
    """Return each configuration's IQM over all tasks, and whether x is a share of training.

    It is, where the tasks differ in length. With no reference scores, a task is scaled from the
    lowest point of its curves to the highest, since final scores would put the start far below 0.
    """
    whole = [[_drawn(report.members[i]) for i in each] for each in on_every_task(report).values()]
    by_task = [[run for tasks in whole for run in tasks[n]] for n in range(len(report.tasks))]
    lengths = np.array([max(run[0, -1] for run in runs) or 1 for runs in by_task])
    is_share = bool(lengths.max() > lengths.min() * UNEQUAL_STEPS)
    scales = [
        report.references[task or ""]
        if report.references
        else worst_and_best((f(r[1]) for r in runs for f in (np.min, np.max)), report.mode == "max")
        for task, runs in zip(report.tasks, by_task, strict=True)
    ]
    found, rng = [], np.random.default_rng(0)
    for label, tasks in zip(on_every_task(report), whole, strict=True):
        runs = [
            np.array([x / length if is_share else x, normalised(y, *scale)])
            for own, length, scale in zip(tasks, lengths, scales, strict=True)
            for x, y in own
        ]
        steps, values = _on_one_grid(runs, report.settings.smooth)
        strata = np.split(np.arange(len(runs)), np.cumsum(list(map(len, tasks)))[:-1])
        draws = np.hstack([rng.choice(each, (_RESAMPLES, len(each))) for each in strata])
        band = np.percentile([iqm(at_step[draws]) for at_step in values.T], [2.5, 97.5], axis=1)
        found.append(Curve(label, steps, iqm(values.T), *band))
    return found, is_share


def profile_curves(report: Report) -> list[Curve]:
    return [
        Curve(each.label, *np.array([each.thresholds, each.fractions, each.low, each.high]))
        for each in report.profiles
    ]


def _drawn(runs: list[ScoredRun]) -> list[Array]:
    return [run.curve for run in runs if run.curve is not None]


def _on_one_grid(runs: list[Array], smooth: float) -> tuple[Array, Array]:
    """Read the runs at the same steps."""
    start, end = max(run[0, 0] for run in runs), min(run[0, -1] for run in runs)
    steps = np.linspace(min(start, end), end, CURVE_POINTS)
    window = _window(CURVE_POINTS, smooth)
    return steps, np.array([np.interp(steps, *run) for run in runs]) @ (window / window.sum(axis=0))


def _window(count: int, smooth: float) -> Array:
    """Tell which points each is averaged with. It is centred, so that smoothing delays nothing."""
    places = np.arange(count)
    return np.asarray(np.abs(places - places[:, None]) <= smooth * count / 2)
