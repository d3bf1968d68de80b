"""Sets the cutoffs at which a new trial is pruned, from the trials that have ended."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from statistics import fmean

import numpy as np

from cloudrl.analysis.scoring import are_alike
from cloudrl.analysis.significance import Array
from cloudrl.control.policies.search.history import Outcome, Point
from cloudrl.control.policies.search.proposer import Result
from cloudrl.control.policies.search.scoreboard import SAME_LENGTH, Scoreboard
from cloudrl.core.pruning import Pruning

_CHECKS = (0.2, 0.5)  # shares of a run's steps
_WINDOW = 0.1
_FEWEST_VALUES = 2  # a rough cutoff wastes less than none, while the first trials are ending


class Cutoffs:
    """Knows where a search checks its trials, and how each stood there."""

    def __init__(self, board: Scoreboard) -> None:
        self._board, self._design, self._history = board, board.design, board.history

    def pruning(self, task: int) -> Pruning | None:
        """Returns the cutoffs for a run that starts now, if there are any yet."""
        design, metric = self._design, self._history.facts.metric
        steps, window, counts_points = self._checks(task)
        first = self._board.first_runs().items()
        ended = [each for key, each in first if key.task == task and each.state != "live"]
        if not (design.prune and metric and ended):
            return None
        # A trial must pass on every task, so each asks for less.
        keep = design.keep ** (1 / design.tasks)
        cutoffs = []
        for step, *seen in zip(steps, *(self._values(task, each) for each in ended), strict=True):
            values = [value for value in seen if value is not None and math.isfinite(value)]
            if len(values) >= _FEWEST_VALUES:
                cutoffs.append(
                    [step, float(np.quantile(values, 1 - keep if design.maximise else keep))]
                )
        return Pruning(metric, design.maximise, cutoffs, window, counts_points) if cutoffs else None

    def apply_to(self, point: Point) -> bool:
        """Tells whether the finished trials show that this one will be about as long as they are.

        Whatever their lengths differ by is taken to grow as its values go beyond theirs.
        """
        finishers, reach = self._board.finishers(), 1.0
        if self._design.brackets or not finishers:
            return bool(self._design.brackets)
        for axis, value in point.items():
            seen = [self._history.trials[trial][axis] for trial in finishers]
            if value not in seen:
                if not np.ptp(seen):
                    return False
                reach = max(reach, np.ptp([*seen, value]) / np.ptp(seen))
        for task, runs in enumerate(self._board.finished_by_task()):
            in_points = str(task) in self._history.facts.uneven
            lengths = [len(run.points) if in_points else run.step for run in runs]
            if not are_alike(lengths, SAME_LENGTH ** (1 / reach)):
                return False
        return True

    def result(self, trial: int) -> Result:
        """Tells a proposer how a trial did: by its score, or else by where it was pruned."""
        runs = self._board.first_outcomes(trial)
        is_scaled = self._design.tasks == 1 or self._history.facts.scales
        if any(run.state == "live" for run in runs):
            return Result("live")
        if (score := self._board.over_tasks(runs)) is not None:
            return Result("finished", score) if is_scaled else Result("live")
        if any(run.state == "failed" for run in runs):
            return Result("lost")
        # Among pruned trials, one that got further is better, and then one that stood higher.
        checked = [
            [v for v in self._values(task, run) if v is not None]
            for task, run in enumerate(runs)
            if run.state == "pruned"
        ]
        values = min(checked, key=len, default=[])
        if not values or not math.isfinite(values[-1]):
            return Result("lost")
        standing = (
            (1 if self._design.maximise else -1) * values[-1] if len(runs) == 1 else -len(checked)
        )
        return Result("lost", standing, len(values))

    def likely_scores(self) -> dict[int, float]:
        """Estimates each pruned trial's score, from how the finishers went on from its last check.

        It is not simply the worst: one that is pruned late in a search may beat an early finisher.
        """
        finishers, found = self._board.finished_by_task(), {}

        @cache
        def line(task: int, check: int) -> Callable[[float], float] | None:
            pairs = [(list(self._values(task, run))[check], run.score) for run in finishers[task]]
            return _fitted(np.array(pairs, float))

        def likely(task: int, run: Outcome) -> float | None:
            values = [value for value in self._values(task, run) if value is not None]
            if run.state != "pruned" or not values or not math.isfinite(values[-1]):
                return run.score
            return onward(values[-1]) if (onward := line(task, len(values) - 1)) else None

        for trial in range(len(self._history.trials)) if finishers else ():
            runs = self._board.first_outcomes(trial)
            if any(run.state == "pruned" for run in runs):
                scores = enumerate(map(likely, range(len(runs)), runs))
                if known := [self._board.scaled(task, it) for task, it in scores if it is not None]:
                    found[trial] = fmean(known)
        return found

    def _checks(self, task: int) -> tuple[list[float], float, bool]:
        """Returns where a task's runs are checked, the window averaged, and if those are in points.

        Where trials differ in both their steps and their points, no place in one is like another's.
        """
        if self._design.brackets:
            return list(map(float, self._design.brackets)), 1, True
        points = self._history.facts.uneven.get(str(task))
        length = (self._board.length(task) or 0) if points is None else points
        return [share * length for share in _CHECKS if length], _WINDOW * length, bool(points)

    def _values(self, task: int, outcome: Outcome) -> Iterator[float | None]:
        steps, window, counts_points = self._checks(task)
        return (outcome.at(step, window, counts_points) for step in steps)


def _fitted(pairs: Array) -> Callable[[float], float] | None:
    """Returns the least-squares line through the finite ones of these rows of x and y."""
    x, y = pairs[np.isfinite(pairs).all(axis=1)].T
    if len(x) < 2 or not x.var():
        return None
    slope = np.cov(x, y, bias=True)[0, 1] / x.var()
    return lambda value: float(y.mean() + slope * (value - x.mean()))
