"""Turns each run's points into its score."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cloudrl.analysis.gaps import is_finite
from cloudrl.analysis.series import Series, read_ahead
from cloudrl.analysis.significance import Array
from cloudrl.analysis.statistics import Objection
from cloudrl.analysis.thinning import thinned
from cloudrl.analysis.traits import Traits
from cloudrl.analysis.translations import Translation
from cloudrl.core.records import Settings
from cloudrl.core.software import Software
from cloudrl.state.status import RunStatus

DEFAULT_LAST = 10
IMPORTED = "imported"  # in place of a queue's name
UNEQUAL_STEPS = 1.1  # episodes end when they will, so last steps always differ a little

_FINAL_SHARE = 0.1  # of the steps, in a final stretch
_MUCH_OF_TRAINING = 0.25
_UNLIKE_SPANS = 1.25

Scores = list[list[float]]  # by group


@dataclass(frozen=True)
class ScoredRun:
    """Holds what a report knows of one run: its traits, its points and then its score."""

    experiment: str
    status: RunStatus
    settings: Settings
    traits: Traits
    score: float | None = None
    left_out: str | None = None  # why it has no score
    last_step: int | None = None
    points: Series | None = None  # with their seconds, where those are to be drawn
    placements: tuple[Series, ...] = ()  # where else they may lie, if a retry counted anew
    scored_steps: Array | None = None
    extremes: tuple[float, ...] = ()  # the least and greatest of the last points in its score
    failed: bool = False  # left out for what it did, and not for being unfinished or unreadable
    writers: tuple[str, ...] = ()  # the metric's full names, if several writers log it
    stopped_by: str | None = None  # the stop rule that ended it, if that is on the scored metric
    queue: str = "local"
    queue_description: dict[str, Any] = field(default_factory=dict)  # as its plan has it
    store: str = ""
    variant_env: dict[str, str] = field(default_factory=dict)
    base_traits: Traits | None = None  # what its traits were before overrides, if any fit
    label: str = ""  # its configuration's
    task: str | None = None
    never_reached: bool = False  # the value of `steps-to`, so its score stands for "later"
    translation: Translation | None = None  # of an RLlib run
    software: Software | None = None  # its Python and packages, if they were recorded
    metric: str | None = None  # what was guessed to be its return, if that is scored
    asked: float = 0  # when the seeds were submitted among which it could first have a score
    earlier_picks: int = 0  # of its search, that had a verdict before it began
    stepless: bool | None = None  # its script logged no step; None if that was not recorded
    trained_in: str | None = None  # for an evaluation, the experiment that made its checkpoint
    stale: Objection | None = None  # what has changed since it was made
    inherited: Objection | None = None  # what bars the training behind an evaluation from verdicts
    inner: tuple["ScoredRun", ...] = ()  # the seeds that it reports, if its points are their mean
    inner_seed: str | None = None  # which of those this is
    are_seeds_stated: bool = False  # the user said that its run trains several
    is_joined: bool = False  # its curve goes on from its parent's
    inherited_points: int = 0  # how many of its points are its ancestors'
    shift: float = 0  # what was added to its own steps to put them after those

    @property
    def curve(self) -> Array:
        """Returns the run's steps or seconds and its values, thinned for drawing."""
        assert self.points is not None
        return thinned(self.points)

    @property
    def scored_span(self) -> Array:
        """Returns the x of the first and the last step in its score, or NaN if it has none."""
        if self.scored_steps is None or self.points is None:
            return np.full(2, np.nan)
        span = self.scored_steps[[0, -1]]
        if not self.points.is_timed:
            return span
        steps, _, seconds = self.points.around(*span)
        return np.asarray(np.interp(span, steps, seconds))

    @property
    def is_imported(self) -> bool:
        return self.queue == IMPORTED

    @property
    def is_unfinished(self) -> bool:
        return self.status.state in ("pending", "running", "interrupted", "cancelled")

    @cached_property
    def counts_rows(self) -> bool:
        """Returns whether the run's steps are, or may be, only the numbers of rows."""
        if self.stepless is not None or self.points is None:
            return bool(self.stepless)
        points = self.points
        spans_rows = (points.start, points.end) == (1, points.size)
        return spans_rows and np.array_equal(points.columns()[0], np.arange(1, points.size + 1))

    @cached_property
    def scores_at_shares(self) -> dict[tuple[Series, bool], float]:
        """Returns a place for what `alignment` would otherwise work out for each pair."""
        return {}

    @property
    def env(self) -> dict[str, str]:
        """Returns the environment variables that the run was given."""
        return self.settings.env | self.variant_env


@dataclass(frozen=True)
class Stretch:
    """Holds the steps over which a task's runs are scored, if not over their last points."""

    task: str | None
    start: int
    end: int
    gaps: tuple[tuple[int, int], ...] = ()  # left out of every area, as some run is NaN there


def score_runs(
    runs: Sequence[ScoredRun], metric: str, last: int | None
) -> tuple[list[ScoredRun], list[Stretch]]:
    """Scores the runs that have points: by their `last` ones, or else as suits their task."""
    points = {index: run.points for index, run in enumerate(runs) if run.points is not None}
    by_task: dict[str | None, dict[int, Array]] = {}
    for index, each in points.items():
        steps, values = each.tail(DEFAULT_LAST)[:2]
        if last is None and is_finite(values[-1]):
            by_task.setdefault(runs[index].task, {})[index] = steps

    common: dict[int, Array] = {}
    stretches = []
    for task, last_steps in by_task.items():
        if _last_points_are_sound(list(last_steps.values())):
            continue
        for cohort in _cohorts(last_steps):
            end = min(points[index].end for index in cohort)
            stretches.append(Stretch(task, round(_stretch_start(end)), int(end)))
            common |= dict.fromkeys(cohort, _final_steps([points[i] for i in cohort], end))

    scored = list(runs)
    for index, each in points.items():
        scored[index] = _scored(runs[index], each, metric, last or DEFAULT_LAST, common.get(index))
    return scored, stretches


def are_alike(amounts: Sequence[float], within: float = UNEQUAL_STEPS) -> bool:
    return max(amounts) <= min(amounts) * within


def mean_at(points: Series, steps: Array) -> float:
    """Averages the curve at these steps, outside its gaps, whatever the rate of logging."""
    values = points.values_at(steps)
    if not len(points.gaps):
        return float(values.mean())
    return float(np.nanmean(values)) if is_finite(values).any() else np.nan


def with_score(run: ScoredRun, score: float, extremes: Iterable[float]) -> ScoredRun:
    assert run.points is not None
    return replace(
        run,
        score=float(score),
        extremes=tuple(map(float, extremes)),
        last_step=int(run.points.end),
    )


def diverged(run: ScoredRun, metric: str) -> ScoredRun:
    return replace(run, left_out=f"its {metric} diverged, to NaN or the like", failed=True)


def _scored(
    run: ScoredRun, points: Series, metric: str, last: int, common: Array | None
) -> ScoredRun:
    steps, values = points.tail(last)[:2]
    if common is not None:
        values = values[steps >= common[0]]
    score = sum(values.tolist()) / len(values) if common is None else mean_at(points, common)
    if not is_finite(np.append(values, score)).all():
        return diverged(run, metric)
    run = replace(run, scored_steps=steps if common is None else common)
    return with_score(run, score, extremes=(values.min(), values.max()))


def _last_points_are_sound(runs: list[Array]) -> bool:
    """Returns whether these last steps cover like spans in all the runs, and little of training."""
    ends = np.array([steps[-1] for steps in runs])
    spans = ends - [steps[0] for steps in runs]
    are_alike = spans.max() <= spans.min() * _UNLIKE_SPANS
    return bool(are_alike and (spans <= np.abs(ends) * _MUCH_OF_TRAINING).all())


def _cohorts(last_steps: dict[int, Array]) -> Iterator[list[int]]:
    """Groups the runs that end together, so that a short run does not cut the others."""
    cohort: list[int] = []
    for index in sorted(last_steps, key=lambda index: -last_steps[index][-1]):
        steps, longest = last_steps[index], last_steps[cohort[0] if cohort else index][-1]
        interval = np.diff(steps).max(initial=0)
        if cohort and steps[-1] * UNEQUAL_STEPS < longest and steps[-1] + interval <= longest:
            yield cohort
            cohort = []
        cohort.append(index)
    yield cohort


def _stretch_start(end: float) -> float:
    return end - abs(end) * _FINAL_SHARE


def _final_steps(runs: list[Series], end: float) -> Array:
    """Returns the steps of the final stretch in the run that logs least often there."""
    start = _stretch_start(end)
    read_ahead(runs, (start, end))
    runs = sorted(runs, key=lambda each: each.size)  # of two with as few there, the sparser
    near = (each.around(start, end)[0] for each in runs)
    inside = (np.unique(steps[(steps > start) & (steps <= end)]) for steps in near)
    fewest = min(inside, key=len)
    return fewest if len(fewest) else np.array([end])
