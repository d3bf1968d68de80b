"""Computes the scores other than the final one: `auc`, `best`, `at:STEP` and `steps-to:VALUE`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from cloudrl.analysis.gaps import by_step, is_finite, is_within
from cloudrl.analysis.scoring import DEFAULT_LAST, ScoredRun, Scores, Stretch, diverged, with_score
from cloudrl.analysis.series import EVERYWHERE, Series, mean_interval, read_ahead
from cloudrl.analysis.significance import Array
from cloudrl.core.errors import Refused
from cloudrl.spec.report_settings import ScoreRule

_MOST_BINS = 100
_UNLIKE_RATES = 1.25


@dataclass(frozen=True)
class Measure:
    rule: ScoreRule
    maximise: bool  # the metric, whatever the score
    last: int | None = None

    def score(
        self, runs: Sequence[ScoredRun], metric: str
    ) -> tuple[list[ScoredRun], list[Stretch]]:
        """Scores the runs that have points, each task's over the same steps."""
        scored, stretches = list(runs), []
        needed = (self.rule.number,) * 2 if self.rule.kind == "at" else EVERYWHERE
        read_ahead((run.points for run in runs if run.points is not None), needed)
        by_task: dict[str | None, dict[int, Series]] = {}
        for index, run in enumerate(runs):
            if run.points is not None and self._can_score(run.points):
                by_task.setdefault(run.task, {})[index] = run.points
            elif run.points is not None:
                scored[index] = diverged(run, metric)
        for task, curves in by_task.items():
            # A run that is left out must not cut the steps over which the others are scored.
            while self.rule.kind == "auc" and (lost := _diverged_in_common_span(curves)):
                for index in lost:
                    scored[index] = diverged(runs[index], metric)
                    del curves[index]
            if not (together := list(curves.values())):
                continue
            if self.rule.kind == "auc":
                stretches.append(_common_stretch(task, together))
            end = _common_span(together)[1]
            never = _beyond(together) if self.rule.kind == "steps-to" else np.inf
            for (index, points), value in zip(curves.items(), self._of(together), strict=True):
                until = end if self.rule.kind == "auc" else points.end
                run = replace(runs[index], scored_steps=np.array([until]))
                scored[index] = self._scored(run, points, value, never, metric)
        return scored, stretches

    def at_same_rate(self, *groups: Sequence[ScoredRun]) -> Scores | None:
        """Scores with equally many points in every curve, since a noisier bin has higher peaks."""
        curves = [[run.points for run in runs if run.points is not None] for runs in groups]
        is_needed = self._thinned(list(chain(*curves)))
        return self.of_groups(curves, at_same_rate=True) if is_needed else None

    def of_groups(self, groups: Sequence[Sequence[Series]], at_same_rate: bool = False) -> Scores:
        """Scores these groups' curves together, and leaves out those that get no score."""
        groups = [[each for each in own if each.numbers_span] for own in groups]
        if not all(groups):
            return [[] for _ in groups]
        curves = list(chain(*groups))
        values = self._of((at_same_rate and self._thinned(curves)) or curves)
        parts = np.split(values, np.cumsum(list(map(len, groups)))[:-1])
        return [each[~np.isnan(each)].tolist() for each in parts]

    def _can_score(self, points: Series) -> bool:
        """Returns whether a curve has a number or, for an area, numbers over half of its steps."""
        if self.rule.kind != "auc" or points.numbers_span is None:
            return points.numbers_span is not None
        covered = points.numbers_span[1] - points.start
        return bool(np.diff(_long_gaps([points])).sum() <= covered / 2)

    def _thinned(self, curves: list[Series]) -> list[Series] | None:
        if self.rule.kind in ("auc", "at"):
            return None
        intervals = [each.interval for each in curves]
        if max(intervals) <= min(intervals) * _UNLIKE_RATES:
            return None
        grid = _sparsest_steps(curves, max(each.end for each in curves))
        return [_nearest(each, grid) for each in curves]

    def _of(self, curves: list[Series]) -> Array:
        """Scores curves together. NaN is no score, and infinity a value that was never reached."""
        start, end = _common_span(curves)
        if self.rule.kind == "auc":
            shared = _long_gaps(curves)
            return np.array([_mean_over(each, start, end, shared) for each in curves])
        if self.rule.kind == "at":
            return np.array([_value_at(each, self.rule.number, self.last) for each in curves])
        sign = 1 if self.maximise else -1
        edges = _bin_edges(curves, start, max(each.end for each in curves))
        if self.rule.kind == "best":
            return np.array([sign * np.nanmax(sign * _binned(each, edges)) for each in curves])
        reached = (sign * _binned(each, edges) >= sign * self.rule.number for each in curves)
        return np.array([edges[bins.argmax()] if bins.any() else np.inf for bins in reached])

    def _scored(
        self, run: ScoredRun, points: Series, score: float, never: float, metric: str
    ) -> ScoredRun:
        if self.rule.kind == "steps-to":
            if self._stop_rule_implies_it(run):
                run, score = replace(run, stopped_by=None), min(score, points.end)
            run = replace(run, never_reached=bool(np.isinf(score)))
            return with_score(run, min(score, never), extremes=(never,))
        cells = points.cells
        if not np.isnan(score):
            return with_score(run, score, extremes=(cells.least.min(), cells.greatest.max()))
        if self.rule.kind == "auc" or is_within(points.gaps, np.array([self.rule.number]))[0]:
            return diverged(run, metric)
        first, last = cells.first_step[0], cells.last_step[-1]
        why = f"its {metric} covers only steps {first:,.0f} to {last:,.0f}"
        return replace(run, left_out=why, failed=True)

    def _stop_rule_implies_it(self, run: ScoredRun) -> bool:
        if not run.stopped_by:
            return False
        _, comparison, value = run.stopped_by.rsplit(" ", 2)
        beyond = float(value) - self.rule.number
        if self.maximise:
            return comparison[0] == ">" and beyond >= 0
        return comparison[0] == "<" and beyond <= 0


def _numbers(points: Series) -> Array:
    whole = np.asarray(points)
    return whole if (usable := is_finite(whole[1])).all() else whole[:, usable]


def _common_span(curves: list[Series]) -> tuple[float, float]:
    firsts = (each.first_number for each in curves)
    return max(firsts), min(each.end for each in curves)


def _common_stretch(task: str | None, curves: list[Series]) -> Stretch:
    start, end = _common_span(curves)
    if start > end:
        raise Refused(
            f"--score auc: no step is covered by all the runs{f' on {task}' if task else ''}. "
            f"One ends at step {end:,.0f}, and another starts at {start:,.0f}. "
            "Leave either out with --where."
        )
    inside = {(int(a), int(b)) for a, b in _long_gaps(curves).clip(start, end) if a < b}
    return Stretch(task, int(start), int(end), tuple(sorted(inside)))


def _long_gaps(curves: list[Series]) -> Array:
    return np.concatenate([each.long_gaps(each.start).clip(each.start) for each in curves])


def _beyond(curves: list[Series]) -> float:
    """Returns a step that is later than any at which a run can be said to reach a value."""
    end = max(each.end for each in curves)
    return float(end + max(1, *(each.interval for each in curves)))


def _has_diverged_by(points: Array, step: float) -> bool:
    """Returns whether a run has logged NaN by this step, and no number since."""
    since = max(int(np.searchsorted(points[0], step, "right")) - 1, 0)
    return not is_finite(points[1, since:]).any()


def _diverged_in_common_span(curves: dict[int, Series]) -> list[int]:
    """Lists the runs that end in NaN at the last step that all cover."""
    end = min((each.end for each in curves.values()), default=0)
    ending = (index for index, each in curves.items() if each.end == end)
    return [index for index in ending if not is_finite(curves[index].tail(1)[1, 0])]


def _mean_over(points: Series, start: float, end: float, shared_gaps: Array) -> float:
    """Averages the curve over steps, not over points, so that the logging rate has no effect."""
    if start > end or _has_diverged_by(whole := np.asarray(points), end):
        return np.nan
    steps, values = by_step(whole)
    if start == end:
        return float(np.interp(end, steps, values))
    grid = np.unique(np.concatenate([[start, end], steps, shared_gaps.ravel()]).clip(start, end))
    middles = (grid[1:] + grid[:-1]) / 2
    widths = np.diff(grid) * ~is_within(np.concatenate([shared_gaps, points.gaps]), middles)
    heights = np.interp(middles, steps, values)
    return float(np.average(heights, weights=widths)) if widths.any() else np.nan


def _value_at(points: Series, step: float, last: int | None) -> float:
    if not last and (numbers := points.numbers_span) and numbers[0] <= step <= numbers[1]:
        return float(points.values_at(np.array([step]))[0])  # which reads only the points there
    steps, values = by_step(np.asarray(points))
    # Episodes end when they will, so a run's last point may fall a little short of its length.
    slack = np.diff(steps[-DEFAULT_LAST:]).max(initial=0)
    is_covered = steps[0] <= step and (step <= steps[-1] or step < steps[-1] + slack)
    value = float(points.values_at(np.array([step]))[0]) if is_covered else np.nan
    return float(values[steps <= step][-last:].mean()) if last and not np.isnan(value) else value


def _sparsest_steps(curves: list[Series], end: float) -> Array:
    """Returns the steps of the run that logs least often, continued at its pace up to `end`."""
    steps = np.unique(max(curves, key=lambda each: each.interval).columns()[0])
    pace = mean_interval(steps) or np.inf
    more = np.arange(1, (end - steps[-1]) // pace + 1) * pace + steps[-1]
    return np.concatenate([steps, more])


def _bin_edges(curves: list[Series], start: float, end: float) -> Array:
    """Returns the last step of each bin. No bin is narrower than the sparsest run's interval."""
    steps = _sparsest_steps(curves, end)
    steps = steps[(steps >= start) & (steps < end)]
    if len(steps) >= _MOST_BINS:
        return np.round(np.linspace(min(each.start for each in curves), end, _MOST_BINS + 1)[1:])
    has_sliver = len(steps) > 1 and end - steps[-1] < mean_interval(steps) / 2
    return np.append(steps[:-1] if has_sliver else steps, end)


def _binned(points: Series, edges: Array) -> Array:
    """Averages the points in each bin. One with none is NaN."""
    steps, values = _numbers(points)
    where = np.searchsorted(edges, steps)
    counts, sums = (np.bincount(where, w, len(edges) + 1)[:-1] for w in (None, values))
    return np.asarray(np.divide(sums, counts, out=np.full(len(edges), np.nan), where=counts > 0))


def _nearest(points: Series, grid: Array) -> Series:
    """Keeps, for each step of the grid that the run covers, only its nearest point."""
    steps, values = np.asarray(points)
    grid = grid[grid <= steps[-1] + mean_interval(grid) / 2]
    if not len(grid):
        return points
    places = np.round(np.interp(grid, steps, np.arange(len(steps)))).astype(int)
    return Series(np.array([grid, values[places]])) if is_finite(values[places]).any() else points
