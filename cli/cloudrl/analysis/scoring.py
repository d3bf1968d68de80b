"""Turns each run's points into its score. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cloudrl.analysis.significance import Array
from cloudrl.analysis.traits import Traits
from cloudrl.analysis.translations import Translation
from cloudrl.model.records import Settings
from cloudrl.model.software import Software
from cloudrl.state.status import RunStatus

DEFAULT_LAST = 10
CURVE_POINTS = 120
UNEQUAL_STEPS = 1.1  # episodes end when they will, so last steps always differ a little

_FINAL_SHARE = 0.1  # of the steps, in a final stretch
_MUCH_OF_TRAINING = 0.25
_UNLIKE_SPANS = 1.25
_DIVERGED = 1e100  # its square is still a number

Scores = list[list[float]]  # by group


@dataclass(frozen=True)
class ScoredRun:
    experiment: str
    status: RunStatus
    settings: Settings
    traits: Traits
    score: float | None = None
    left_out: str | None = None  # why it has no score
    curve: Array | None = None  # steps or seconds, and values, thinned for drawing
    last_step: int | None = None
    points: Array | None = None  # steps and values, in order of step
    scored_steps: Array | None = None
    extremes: tuple[float, ...] = ()  # the least and greatest of the last points in its score
    failed: bool = False  # left out for what it did, and not for being unfinished or unreadable
    writers: tuple[str, ...] = ()  # the metric's full names, if several writers log it
    stopped_by: str | None = None  # the stop rule that ended it, if that is on the scored metric
    code_version: str | None = None  # shared by the experiment's snapshots that count as alike
    queue: str = "local"
    variant_env: dict[str, str] = field(default_factory=dict)
    base_traits: Traits | None = None  # what its traits were before overrides, if any fit
    label: str = ""  # its configuration's
    task: str | None = None
    seconds: Array | None = None  # the wall time of each point, where that is to be drawn
    never_reached: bool = False  # the value of `steps-to`, so its score stands for "later"
    translation: Translation | None = None  # of an RLlib run
    software: Software | None = None  # its Python and packages, if they were recorded

    @property
    def env(self) -> dict[str, str]:
        """The variables that it was given."""
        return self.settings.env | self.variant_env


@dataclass(frozen=True)
class Stretch:
    """The steps over which a task's runs are scored, where that is not their last points."""

    task: str | None
    start: int
    end: int


def score_runs(
    runs: Sequence[ScoredRun], tasks: Sequence[str | None], metric: str, last: int | None
) -> tuple[list[ScoredRun], list[Stretch]]:
    """Score the runs that have points: by their `last` ones, or else as suits their task."""
    points = {index: run.points for index, run in enumerate(runs) if run.points is not None}
    by_task: dict[str | None, dict[int, Array]] = {}
    for index, (steps, values) in points.items():
        if last is None and is_finite(values[-1]):
            by_task.setdefault(tasks[index], {})[index] = steps

    common: dict[int, Array] = {}
    stretches = []
    for task, steps_of in by_task.items():
        if _last_points_are_sound(list(steps_of.values())):
            continue
        for cohort in _cohorts(steps_of):
            end = min(steps_of[index][-1] for index in cohort)
            stretches.append(Stretch(task, round(_stretch_start(end)), int(end)))
            common |= dict.fromkeys(cohort, _final_steps([steps_of[i] for i in cohort], end))

    scored = list(runs)
    for index, each in points.items():
        scored[index] = _scored(runs[index], each, metric, last or DEFAULT_LAST, common.get(index))
    return scored, stretches


def at_same_steps(*groups: Sequence[ScoredRun]) -> Scores | None:
    """Score each group at the steps of the one that was scored earliest, if those differ."""
    scored = [_median_steps(runs)[1] for runs in groups]
    if all(np.array_equal(each, scored[0]) for each in scored):
        return None
    steps = min(scored, key=lambda each: (each[-1], each[0]))
    return [[_mean_at(points, steps) for points in _points(runs)] for runs in groups]


def at_same_shares(*groups: Sequence[ScoredRun], from_zero: bool) -> Scores | None:
    """Score each group at the same shares of each run's own length, if the lengths differ.

    Steps may be mere row numbers, and then a run that logs more often only seems longer. Its
    first row may be from the very start of training, or else that lies at step zero.
    """
    usual = [_median_steps(runs) for runs in groups]
    if len({own[-1] for own, _ in usual}) == 1:
        return None

    def span(steps: Array) -> list[float]:
        return [0 if from_zero else steps[0], steps[-1]]

    sparsest, scored = min(usual, key=lambda each: len(each[0]))
    return [
        [_mean_at(each, np.interp(scored, span(sparsest), span(each[0]))) for each in _points(runs)]
        for runs in groups
    ]


def _median_steps(runs: Sequence[ScoredRun]) -> tuple[Array, Array]:
    """Return all the steps of the run of median length, and those at which it was scored."""
    steps = [
        (run.points[0], run.scored_steps)
        for run in runs
        if run.points is not None and run.scored_steps is not None
    ]
    return sorted(steps, key=lambda each: (each[1][-1], each[0][-1]))[len(steps) // 2]


def _points(runs: Sequence[ScoredRun]) -> Iterator[Array]:
    return (run.points for run in runs if run.points is not None)


def _mean_at(points: Array, steps: Array) -> float:
    """Average the curve at these steps, so that how often a run logs does not matter."""
    return float(np.interp(steps, *by_step(points)).mean())


def by_step(points: Array) -> tuple[Array, Array]:
    """Return the distinct steps of the finite points, and the mean value at each."""
    steps, values = points[:, is_finite(points[1])]
    distinct, where, counts = np.unique(steps, return_inverse=True, return_counts=True)
    return distinct, np.bincount(where, values) / counts


def with_score(run: ScoredRun, score: float, extremes: Iterable[float]) -> ScoredRun:
    assert run.points is not None
    drawn = run.points if run.seconds is None else np.array([run.seconds, run.points[1]])
    return replace(
        run,
        score=float(score),
        extremes=tuple(map(float, extremes)),
        curve=_downsampled(drawn),
        last_step=int(run.points[0, -1]),
    )


def _scored(
    run: ScoredRun, points: Array, metric: str, last: int, common: Array | None
) -> ScoredRun:
    steps, values = points[:, -last:]
    if common is not None:
        values = values[steps >= common[0]]
    if not is_finite(values).all():
        return replace(run, left_out=f"its {metric} diverged, to NaN or the like", failed=True)
    score = sum(values.tolist()) / len(values) if common is None else _mean_at(points, common)
    run = replace(run, scored_steps=steps if common is None else common)
    return with_score(run, score, extremes=(values.min(), values.max()))


def _last_points_are_sound(runs: list[Array]) -> bool:
    """Tell whether the last points cover like spans in all the runs, and little of training."""
    ends = np.array([steps[-1] for steps in runs])
    spans = ends - [steps[-DEFAULT_LAST:][0] for steps in runs]
    are_alike = spans.max() <= spans.min() * _UNLIKE_SPANS
    return bool(are_alike and (spans <= np.abs(ends) * _MUCH_OF_TRAINING).all())


def _cohorts(steps_of: dict[int, Array]) -> Iterator[list[int]]:
    """Group the runs that end together, so that a short run does not cut the others."""
    cohort: list[int] = []
    for index in sorted(steps_of, key=lambda index: -steps_of[index][-1]):
        steps, longest = steps_of[index], steps_of[cohort[0] if cohort else index][-1]
        interval = np.diff(steps[-DEFAULT_LAST:]).max(initial=0)
        if cohort and steps[-1] * UNEQUAL_STEPS < longest and steps[-1] + interval <= longest:
            yield cohort
            cohort = []
        cohort.append(index)
    yield cohort


def _stretch_start(end: float) -> float:
    return end - abs(end) * _FINAL_SHARE


def _final_steps(runs: list[Array], end: float) -> Array:
    """Return the final stretch's steps in the run that logs least there, and is least known."""
    runs = sorted(runs, key=len)  # of two with as few there, the sparser
    inside = (np.unique(steps[(steps > _stretch_start(end)) & (steps <= end)]) for steps in runs)
    fewest = min(inside, key=len)
    return fewest if len(fewest) else np.array([end])


def is_finite(values: Array) -> Array:
    return np.asarray(np.abs(values) < _DIVERGED)


def _downsampled(points: Array) -> Array:
    """Average neighbouring finite points, down to at most CURVE_POINTS."""
    points = points[:, is_finite(points[1])]
    count = points.shape[1]
    starts = np.linspace(0, count, min(count, CURVE_POINTS), endpoint=False).astype(int)
    return np.asarray(np.add.reduceat(points, starts, axis=1) / np.diff([*starts, count]))
