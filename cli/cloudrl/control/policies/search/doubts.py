"""Finds reasons why a search's trials cannot be ranked, so that it names no best. Pure."""

from collections.abc import Sequence

import numpy as np

from cloudrl.analysis.chosen_metric import mostly_fall, to_direction, to_returns
from cloudrl.analysis.objections import PAST_COINCIDENCE, variety
from cloudrl.analysis.statistics import Objection
from cloudrl.control.policies.search.history import FIRST_TRIALS, Outcome
from cloudrl.core.metrics.objective import Objective

# A setting may matter only past some threshold, so a few like trials do not end a search.
_MANY_COPIES = 10

SAME_CURVES = Objection(
    "every trial gave the identical curve, so the values that are searched made no difference",
    "Check that the script reads them: `cloudrl status --json` shows each run's command. "
    "Then search again with --reset.",
)


def doubt(
    trials: Sequence[Sequence[Outcome]], objective: Objective, metric: str, is_final: bool
) -> Objection | None:
    """Returns an objection to ranking these finished trials, if there is one."""
    if len(trials) < (2 if is_final else FIRST_TRIALS):
        return None
    runs = [run for trial in trials for run in trial]
    if not objective.is_direction_known and mostly_fall([run.points[:, 1] for run in runs]):
        remedy = "Give the command again with --mode max, or with --mode min and --reset."
        return to_direction(metric)._replace(remedy=remedy)
    for task in zip(*trials, strict=True):
        objections = [run.objection for run in task if run.objection]
        if len(objections) > 1:
            return Objection(objections[0].cause, f"{objections[0].remedy} Add --reset.")
        if any(_ranks_leader_low(task, name) for name in task[0].rivals):
            remedy = (
                "Give the command again with --metric, and with --reset if that is not the first."
            )
            return to_returns([metric, *task[0].rivals])._replace(remedy=remedy)
    is_rich = variety(runs[0].points[:, 1]) >= PAST_COINCIDENCE
    has_enough = is_final or (len(trials) >= _MANY_COPIES and is_rich)
    is_one_curve = has_enough and all(are_copies(trials[0], trial) for trial in trials[1:])
    return SAME_CURVES if is_one_curve else None


def are_copies(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> bool:
    """Tells whether two trials have the very same curve on every task."""
    pairs = zip(ours, theirs, strict=True)
    return all(np.array_equal(a.points, b.points, equal_nan=True) for a, b in pairs)


def _ranks_leader_low(runs: Sequence[Outcome], rival: str) -> bool:
    """Tells whether another candidate for the return puts the leader in the worse half."""
    leader = max(runs, key=lambda run: run.score or 0)
    scores = [run.rivals[rival] for run in runs if rival in run.rivals]
    return rival in leader.rivals and bool(leader.rivals[rival] < np.median(scores))
