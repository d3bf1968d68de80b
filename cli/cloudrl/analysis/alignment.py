"""Scores two groups again on equal axes, so that a difference of axes alone makes no winner."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cloudrl.analysis import objections
from cloudrl.analysis.gaps import is_finite, is_within
from cloudrl.analysis.measures import Measure
from cloudrl.analysis.scoring import UNEQUAL_STEPS, ScoredRun, Scores, are_alike, mean_at
from cloudrl.analysis.series import Series
from cloudrl.analysis.statistics import Objection

_SAME_END = 1.01

Runs = Sequence[ScoredRun]


class Alignment(NamedTuple):
    """Holds two groups' scores on an equal axis, which are None if theirs is equal already."""

    scores: Scores | None
    objection: Objection  # if the lead does not hold in them
    # An unequal axis can bias every pair alike, which leaves this as the only real test.
    is_only_test: bool = True
    needs_significance: bool = True


def alignments(measure: Measure, leader: Runs, other: Runs) -> Iterator[Alignment]:
    """Yields each way to line the groups up. Every pair of groups gets the same ways, in order."""
    groups, kind = (leader, other), measure.rule.kind
    runs = [*leader, *other]
    ends = [_end(run) for run in runs]
    is_uneven = max(ends) > min(ends) * _SAME_END
    # With --last, runs are compared wherever they end. A log does not say if it was cut short.
    at_own_ends = kind == "final" and measure.last and not any(run.is_imported for run in runs)
    skips = at_own_ends or kind == "at" or (kind == "best" and _stopped_early(measure, other))
    objection = objections.to_unequal_axes(objections.UNLIKE_STEPS, runs, measure)
    scores = None if skips else _at_same_steps(measure, groups, furthest=False)
    yield Alignment(scores, objection, is_uneven)
    # Where runs end together, both horizons keep them all.
    if not skips and (kind == "steps-to" or not are_alike(ends)):
        scores = _at_same_steps(measure, groups, furthest=True)
    yield Alignment(scores, objection, is_uneven, needs_significance=False)
    objection = objections.to_unequal_axes(objections.UNLIKE_LENGTHS, runs, measure)
    if kind == "final":
        for from_zero in (True, False):
            scores = None if measure.last else _at_same_shares(groups, from_zero)
            yield Alignment(scores, objection, is_uneven)
    else:
        yield Alignment(_stretched(measure, groups), objection)
        yield Alignment(_where_both_have_values(measure, groups), objections.UNLIKE_GAPS)
        yield Alignment(measure.at_same_rate(*groups), objections.UNLIKE_RATES)
        yield Alignment(_at_worst_placement(measure, leader, other), objections.UNCERTAIN_STEPS)


def _at_same_steps(measure: Measure, groups: Sequence[Runs], furthest: bool) -> Scores | None:
    """Scores up to a step that half of each group reaches, or else one run of each.

    Runs that end sooner are left out, since nothing says how they would have gone on.
    """
    kind, longest = measure.rule.kind, max(_end(run) for runs in groups for run in runs)

    def known_until(run: ScoredRun) -> float:
        return longest if kind == "steps-to" and not run.never_reached else _end(run)

    ends = [sorted(map(known_until, runs)) for runs in groups]
    horizon = min(each[-1 if furthest else len(each) // 2] for each in ends)
    kept = [[r for r in runs if known_until(r) * UNEQUAL_STEPS >= horizon] for runs in groups]
    if not all(kept):
        return [[], []]
    shortest = min((run for runs in kept for run in runs), key=known_until)
    end, steps = known_until(shortest), shortest.scored_steps
    everyone = [run for runs in groups for run in runs]
    assert steps is not None
    if kind == "steps-to":
        if min(map(known_until, everyone)) == longest:
            return None
        return [[min(run.score or 0, end + 1) for run in runs] for runs in kept]
    is_alike = all(np.array_equal(steps, np.asarray(run.scored_steps)) for run in everyone)
    # An area is over the same steps for all, and only a much longer one could tell more.
    if is_alike and (kind == "final" or end <= steps[-1] * _SAME_END):
        return None
    if kind == "final":
        return [_finite([mean_at(_points(run), steps) for run in runs]) for runs in kept]
    return measure.of_groups([[_until(_points(run), end) for run in runs] for runs in kept])


def _at_same_shares(groups: Sequence[Runs], from_zero: bool) -> Scores | None:
    """Scores each group at the same shares of each run's own length, if the lengths differ.

    Steps may count rows or batches, and then one side only seems longer. A run's first point may
    be from the very start of training, or else that lies at step zero.
    """
    usual = [sorted(runs, key=_end)[len(runs) // 2] for runs in groups]
    if len(set(map(_end, usual))) == 1:
        return None

    sparsest = min(usual, key=lambda run: _points(run).size)
    return [
        _finite([_at_shares_of(sparsest, run, from_zero, own is sparsest) for run in runs])
        for runs, own in zip(groups, usual, strict=True)
    ]


def _at_shares_of(model: ScoredRun, run: ScoredRun, from_zero: bool, is_of_group: bool) -> float:
    if (key := (_points(model), from_zero)) in run.scores_at_shares:
        return run.scores_at_shares[key]
    theirs, ours = ([0 if from_zero else _points(r).start, _end(r)] for r in (model, run))
    score = mean_at(_points(run), np.interp(np.asarray(model.scored_steps), theirs, ours))
    if is_of_group:  # so it comes up again in the group's other pairs
        run.scores_at_shares[key] = score
    return score


def _stretched(measure: Measure, groups: Sequence[Runs]) -> Scores | None:
    """Scores with the groups stretched to one length, if their steps may not measure training.

    They may not where they are row numbers. Nor, for an area, where both log as many points over
    unequal steps, as they do when a batch size changes the steps in an epoch.
    """
    lengths = [float(np.median(list(map(_end, runs)))) for runs in groups]
    counts = [np.median([_points(run).size for run in runs]) for runs in groups]
    are_epochs = are_alike(counts) and not are_alike(lengths)
    are_rows = all(run.counts_rows for runs in groups for run in runs)
    if len(set(lengths)) == 1 or not (are_rows or (are_epochs and measure.rule.kind == "auc")):
        return None
    curves = [
        [Series(np.asarray(_points(run)) * [[min(lengths) / (length or 1)], [1]]) for run in runs]
        for runs, length in zip(groups, lengths, strict=True)
    ]
    return measure.of_groups(curves, at_same_rate=True)


def _where_both_have_values(measure: Measure, groups: Sequence[Runs]) -> Scores | None:
    """Scores without the steps that half of the other's runs lack, in a gap or before their logs.

    An area and a value at a step leave those out already.
    """
    curves = [list(map(_points, runs)) for runs in groups]
    start = min(each.start for own in curves for each in own)
    lacked = [] if measure.rule.kind in ("auc", "at") else [c.long_gaps(start) for c in curves[1]]
    if not lacked or 2 * sum(map(np.any, lacked)) < len(lacked):
        return None

    def shared(curves: list[Series]) -> Iterator[Series]:
        for points in map(np.asarray, curves):
            is_kept = np.mean([is_within(each, points[0]) for each in lacked], axis=0) < 0.5
            yield from [Series(points[:, is_kept])] if is_kept.any() else []

    return measure.of_groups([list(shared(own)) for own in curves])


def _at_worst_placement(measure: Measure, leader: Runs, other: Runs) -> Scores | None:
    """Scores the runs whose steps are uncertain where they do least for the leader."""
    runs = [*leader, *other]
    if not any(run.placements for run in runs):
        return None
    scores = measure.of_groups([[_points(run), *run.placements] for run in runs])
    is_higher_better = measure.maximise and measure.rule.kind != "steps-to"
    worst, best = (min, max) if is_higher_better else (max, min)
    ours, theirs = scores[: len(leader)], scores[len(leader) :]
    return [list(map(worst, filter(None, ours))), list(map(best, filter(None, theirs)))]


def _stopped_early(measure: Measure, runs: Runs) -> bool:
    """Returns whether all these runs ended equally many points after their best, as patience does.

    Their best is then known, however short they are.
    """
    sign = 1 if measure.maximise else -1
    logged = (_points(run).columns()[1] for run in runs)
    values = (np.where(is_finite(each), sign * each, -np.inf) for each in logged)
    waits = {len(each) - 1 - int(each.argmax()) for each in values}
    return len(waits) == 1 and waits.pop() > 1


def _points(run: ScoredRun) -> Series:
    assert run.points is not None
    return run.points


def _end(run: ScoredRun) -> float:
    return _points(run).end


def _until(points: Series, end: float) -> Series:
    """Keeps the points up to a step, and the first in any case."""
    if points.end <= end:
        return points
    whole = np.asarray(points)
    return Series(whole[:, : max(int(np.searchsorted(whole[0], end, "right")), 1)])


def _finite(scores: list[float]) -> list[float]:
    return [score for score in scores if not np.isnan(score)]
