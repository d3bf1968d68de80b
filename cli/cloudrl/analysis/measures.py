"""Scores other than the final one: `auc`, `best`, `at:STEP` and `steps-to:VALUE`. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cloudrl.analysis.scoring import (
    DEFAULT_LAST,
    ScoredRun,
    Scores,
    Stretch,
    by_step,
    is_finite,
    with_score,
)
from cloudrl.analysis.significance import Array
from cloudrl.errors import Refused
from cloudrl.experiment.report_settings import ScoreRule

_MOST_BINS = 100
_UNLIKE_RATES = 1.25


@dataclass(frozen=True)
class Measure:
    rule: ScoreRule
    maximise: bool  # the metric, whatever the score
    last: int | None = None

    def score(
        self, runs: Sequence[ScoredRun], tasks: Sequence[str | None], metric: str
    ) -> tuple[list[ScoredRun], list[Stretch]]:
        """Score the runs that have points, each task's over the same steps."""
        scored, stretches = list(runs), []
        by_task: dict[str | None, dict[int, Array]] = {}
        for index, run in enumerate(runs):
            if run.points is not None and is_finite(run.points[1]).any():
                by_task.setdefault(tasks[index], {})[index] = run.points
            elif run.points is not None:
                scored[index] = _diverged(run, metric)
        for task, curves in by_task.items():
            # A run that is left out must not cut the steps over which the others are scored.
            while self.rule.kind == "auc" and (lost := _diverged_in_common_span(curves)):
                for index in lost:
                    scored[index] = _diverged(runs[index], metric)
                    del curves[index]
            if not curves:
                continue
            start, end = _common_span(list(curves.values()))
            if self.rule.kind in ("auc", "best"):
                if start > end:
                    raise Refused(
                        f"--score {self.rule}: no step is covered by all the runs"
                        f"{f' on {task}' if task else ''}. One ends at step {end:,.0f}, and "
                        f"another starts at {start:,.0f}. Leave either out with --where."
                    )
                stretches.append(Stretch(task, int(start), int(end)))
            values, never = self._of(list(curves.values())), _beyond(list(curves.values()))
            for (index, points), value in zip(curves.items(), values, strict=True):
                scored[index] = self._scored(runs[index], points, value, never, metric)
        return scored, stretches

    def at_same_rate(self, *groups: Sequence[ScoredRun]) -> Scores | None:
        """Score with as many points in every curve, since a noisier bin has higher peaks."""
        thinned = self._thinned(_curves(groups))
        return self._by_group(thinned, groups) if thinned else None

    def at_same_length(self, *groups: Sequence[ScoredRun]) -> Scores | None:
        """Score with the groups stretched to one length, if their steps are mere row numbers."""
        curves = _curves(groups)
        if not all(np.array_equal(c[0], np.arange(1, c.shape[1] + 1)) for c in curves):
            return None
        lengths = [np.median([each.shape[1] for each in _curves([runs])]) for runs in groups]
        factors = np.repeat(np.divide(min(lengths), lengths), list(map(len, groups)))
        stretched = [each * [[factor], [1]] for each, factor in zip(curves, factors, strict=True)]
        if len(set(lengths)) == 1:
            return None
        return self._by_group(self._thinned(stretched) or stretched, groups)

    def _thinned(self, curves: list[Array]) -> list[Array] | None:
        intervals = [_interval(each[0]) for each in curves]
        if self.rule.kind in ("auc", "at") or max(intervals) <= min(intervals) * _UNLIKE_RATES:
            return None
        grid = _sparsest_steps(curves, max(each[0, -1] for each in curves))
        return [_nearest(each, grid) for each in curves]

    def _by_group(self, curves: list[Array], groups: Sequence[Sequence[ScoredRun]]) -> Scores:
        values = np.split(self._of(curves), np.cumsum(list(map(len, groups)))[:-1])
        return [each[~np.isnan(each)].tolist() for each in values]

    def _of(self, curves: list[Array]) -> Array:
        """Score curves together. NaN is no score, and infinity a value that was never reached."""
        start, end = _common_span(curves)
        if self.rule.kind == "auc":
            return np.array([_mean_over(each, start, end) for each in curves])
        if self.rule.kind == "at":
            return np.array([_value_at(each, self.rule.number, self.last) for each in curves])
        sign = 1 if self.maximise else -1
        if self.rule.kind == "best":
            edges = _bin_edges(curves, start, end)
            return np.array([sign * np.nanmax(sign * _binned(each, edges)) for each in curves])
        edges = _bin_edges(curves, start, max(each[0, -1] for each in curves))
        reached = (sign * _binned(each, edges) >= sign * self.rule.number for each in curves)
        return np.array([edges[bins.argmax()] if bins.any() else np.inf for bins in reached])

    def _scored(
        self, run: ScoredRun, points: Array, score: float, never: float, metric: str
    ) -> ScoredRun:
        steps, values = points[:, is_finite(points[1])]
        if self.rule.kind == "steps-to":
            if self._stop_rule_implies_it(run):
                run, score = replace(run, stopped_by=None), min(score, points[0, -1])
            run = replace(run, never_reached=bool(np.isinf(score)))
            return with_score(run, min(score, never), extremes=(never,))
        if not np.isnan(score):
            return with_score(run, score, extremes=(values.min(), values.max()))
        if self.rule.kind == "auc" or not is_finite(points[1, -1]):
            return _diverged(run, metric)
        why = f"its {metric} covers only steps {steps[0]:,.0f} to {steps[-1]:,.0f}"
        return replace(run, left_out=why, failed=True)

    def _stop_rule_implies_it(self, run: ScoredRun) -> bool:
        if not run.stopped_by:
            return False
        _, comparison, value = run.stopped_by.rsplit(" ", 2)
        beyond = float(value) - self.rule.number
        return (
            comparison[0] == ">" and beyond >= 0
            if self.maximise
            else comparison[0] == "<" and beyond <= 0
        )


def _diverged(run: ScoredRun, metric: str) -> ScoredRun:
    return replace(run, left_out=f"its {metric} diverged, to NaN or the like", failed=True)


def _curves(groups: Sequence[Sequence[ScoredRun]]) -> list[Array]:
    return [run.points for runs in groups for run in runs if run.points is not None]


def _common_span(curves: list[Array]) -> tuple[float, float]:
    return max(each[0, 0] for each in curves), min(each[0, -1] for each in curves)


def _beyond(curves: list[Array]) -> float:
    """Return a step that is later than any at which a run can be said to reach a value."""
    end = max(each[0, -1] for each in curves)
    return float(end + max(1, *(_interval(each[0]) for each in curves)))


def _interval(steps: Array) -> float:
    distinct = np.unique(steps)
    return float(np.ptp(distinct) / max(len(distinct) - 1, 1))


def _has_diverged_by(points: Array, step: float) -> bool:
    return not is_finite(points[1, max(int(np.searchsorted(points[0], step, "right")) - 1, 0)])


def _diverged_in_common_span(curves: dict[int, Array]) -> list[int]:
    """List the runs that end in NaN at the last step that all cover."""
    end = min((each[0, -1] for each in curves.values()), default=0)
    return [n for n, each in curves.items() if each[0, -1] == end and not is_finite(each[1, -1])]


def _mean_over(points: Array, start: float, end: float) -> float:
    """Average the curve over steps, not over points, so that the rate of logging has no say."""
    if _has_diverged_by(points, end) or start > end:
        return np.nan
    steps, values = by_step(points)
    grid = np.concatenate([[start], steps[(steps > start) & (steps < end)], [end]])
    heights = np.interp(grid, steps, values)
    widths = np.diff(grid) if end > start else None
    return float(np.average((heights[1:] + heights[:-1]) / 2, weights=widths))


def _value_at(points: Array, step: float, last: int | None) -> float:
    steps, values = by_step(points)
    # Episodes end when they will, so a run's last point may fall a little short of its length.
    slack = np.diff(steps[-DEFAULT_LAST:]).max(initial=0)
    is_covered = steps[0] <= step and (step <= steps[-1] or step < steps[-1] + slack)
    if not is_covered or _has_diverged_by(points, step):
        return np.nan
    return float(values[steps <= step][-last:].mean() if last else np.interp(step, steps, values))


def _sparsest_steps(curves: list[Array], end: float) -> Array:
    """Return the steps of the run that logs least often, continued at its pace up to `end`."""
    steps = np.unique(max((each[0] for each in curves), key=_interval))
    pace = _interval(steps) or np.inf
    more = np.arange(1, (end - steps[-1]) // pace + 1) * pace + steps[-1]
    return np.concatenate([steps, more])


def _bin_edges(curves: list[Array], start: float, end: float) -> Array:
    """Return the last step of each bin. No bin is narrower than the sparsest run's interval."""
    steps = _sparsest_steps(curves, end)
    steps = steps[(steps >= start) & (steps < end)]
    if len(steps) >= _MOST_BINS:
        return np.round(np.linspace(min(each[0, 0] for each in curves), end, _MOST_BINS + 1)[1:])
    has_sliver = len(steps) > 1 and end - steps[-1] < _interval(steps) / 2
    return np.append(steps[:-1] if has_sliver else steps, end)


def _binned(points: Array, edges: Array) -> Array:
    """Average the points in each bin. One with none is NaN, unless the whole curve would be."""
    steps, values = points[:, is_finite(points[1])]
    where = np.searchsorted(edges, steps)
    counts, sums = (np.bincount(where, w, len(edges) + 1)[:-1] for w in (None, values))
    if not counts.any():
        return np.asarray(np.interp(edges, steps, values))
    return np.asarray(np.divide(sums, counts, out=np.full(len(edges), np.nan), where=counts > 0))


def _nearest(points: Array, grid: Array) -> Array:
    """Keep, for each step of the grid that the run covers, only its nearest point."""
    steps = points[0]
    grid = grid[grid <= steps[-1] + _interval(grid) / 2]
    if not len(grid):
        return points
    places = np.round(np.interp(grid, steps, np.arange(len(steps)))).astype(int)
    return np.array([grid, points[1, places]]) if is_finite(points[1, places]).any() else points
