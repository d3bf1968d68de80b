"""Joins a run's curve to that of the run whose training it continues."""

import re
from dataclasses import replace

import numpy as np

from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.series import Series
from cloudrl.analysis.significance import Array

_SCRIPT = re.compile(r"(?<!\S)-m \S+|\S+\.(py|sh|jl|R)(?!\S)")
_NEAR = 0.05  # of the parent's steps
_A_STEP_OR_SO = 1.5  # intervals between points


def has_same_script(child: ScoredRun, parent: ScoredRun) -> bool:
    def scripts(run: ScoredRun) -> object:
        command = str(run.traits.get("command"))
        return [found[0] for found in _SCRIPT.finditer(command)] or command

    return scripts(child) == scripts(parent)


def joined(child: ScoredRun, parent: ScoredRun, saved_at: int | None) -> ScoredRun:
    """Puts the parent's points up to the checkpoint before the child's.

    Unless `continues` says so, that takes evidence: the child's steps begin at the checkpoint, and
    go well past the parent's last. Those of an evaluation start again, or stay near the checkpoint.
    """
    if child.points is None or parent.points is None or parent.writers:
        return child
    own, inherited = child.points.columns(), parent.points.columns()
    ours, theirs = own[0], inherited[0] - parent.shift
    theirs = theirs[parent.inherited_points :]
    cut, first = theirs[-1] if saved_at is None else saved_at, ours[0]
    is_early = first <= max(theirs[0] * _A_STEP_OR_SO, cut * _NEAR) or first == ours[-1]
    starts_again = first <= _interval(ours) * _A_STEP_OR_SO or (first <= cut and is_early)
    if not child.settings.continues:
        slack = max(_interval(theirs) * _A_STEP_OR_SO, cut * _NEAR)
        goes_on = cut - slack <= first <= cut + slack + _interval(ours) * _A_STEP_OR_SO
        goes_beyond = first < ours[-1] > theirs[-1] * (1 + _NEAR)
        if starts_again or not (goes_on and goes_beyond) or child.counts_rows:
            return child
    shift = parent.shift + (cut if starts_again else 0)
    kept = (inherited[0] <= cut + parent.shift) & (inherited[0] < first + shift)
    before = inherited[:, kept]
    shifts = np.array([[shift], [0], *before[2:].max(axis=1, initial=0, keepdims=True)])

    def whole(points: Array) -> Series:
        return Series(np.hstack([before[: len(points)], points + shifts[: len(points)]]))

    return replace(
        child,
        points=whole(own),
        placements=tuple(whole(each.columns()) for each in child.placements),
        is_joined=True,
        inherited_points=int(kept.sum()),
        shift=float(shift),
    )


def _interval(steps: Array) -> float:
    distinct = np.unique(steps)
    return float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0
