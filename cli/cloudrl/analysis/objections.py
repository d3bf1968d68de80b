"""Reasons to withhold a verdict that lie in how the runs were made, not in their scores. Pure."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cloudrl.analysis.scoring import DEFAULT_LAST, ScoredRun
from cloudrl.analysis.significance import Array
from cloudrl.analysis.statistics import FAILURES, Objection
from cloudrl.analysis.translations import unshared_fixes

_PAST_COINCIDENCE = 5  # different values in a curve; with fewer, two seeds may agree by chance

DIFFERENT_CODE = Objection(
    "different code made the runs",
    "Submit them all in one command: with --reuse if the change does not matter, or with --reset. "
    "To compare versions of the code, give each its own --name.",
)
HALF_FAILED = Objection(
    "half or more of the leader's seeds failed or ended in NaN", FAILURES.remedy
)
_LINE_UP = (
    "If the script logs no `step`, rows count as steps, so have it log one. "
    f"--last {DEFAULT_LAST} compares each run's last points, wherever they lie."
)
UNLIKE_STEPS = Objection("the lead does not hold when both are scored at the same steps", _LINE_UP)
UNLIKE_LENGTHS = Objection(
    "the lead does not hold when both are scored over the same share of their steps", _LINE_UP
)
ROWS_AS_STEPS = Objection(
    "the steps are row numbers, and the lead does not hold if one side only logs more often",
    "Have the script log a `step`.",
)
UNLIKE_RATES = Objection(
    "the lead does not hold when both are read at as many points",
    "Have them log equally often, or use --score auc.",
)


def to_translations(runs: Sequence[ScoredRun]) -> Objection | None:
    """Object if one of the runs got a fix of cloudrl's RLlib trainer that another predates."""
    if subjects := unshared_fixes(run.translation for run in runs):
        return Objection(
            f"some runs began before cloudrl corrected its handling of {' and '.join(subjects)}",
            "Train the earlier ones anew with --reset, or leave them out.",
        )
    return None


def to_group(runs: Sequence[ScoredRun]) -> Objection | None:
    """Find what bars a group from every verdict, if anything does."""
    if mixed := to_translations(runs):
        return mixed
    if writers := sorted({name for run in runs for name in run.writers}):
        return Objection(
            f"the score mixes the metrics {' and '.join(writers)}",
            f"Choose one, as in --metric {writers[0]}.",
        )
    seeds = Counter(run.status.seed for run in runs if run.status.seed is not None)
    if twice := [str(seed) for seed, count in seeds.items() if count > 1]:
        return Objection(
            f"seed {', '.join(twice)} is there twice",
            "Submit or import under a new name, with each seed once, or pick runs with --where.",
        )
    if _has_copies([run.points[1] for run in runs if run.points is not None]):
        return Objection(
            "different seeds gave one and the same curve, so the script seems to ignore its seed",
            "Name the flag that it reads with `seed_flag`, or put {seed} in the command.",
        )
    if rule := next((run.stopped_by for run in runs if run.stopped_by), None):
        return Objection(
            f"the stop rule `{rule}` ended runs, so their scores show only how far they overshot",
            "Name another --metric, or submit with a --stop on steps instead.",
        )
    return None


def _has_copies(curves: list[Array]) -> bool:
    """Tell whether all the curves are one varying curve, or any two are one rich curve."""
    if len(curves) < 2:
        return False
    shared = min(map(len, curves))  # a limit on time cuts copies at different points
    copies = Counter(values[:shared].tobytes() for values in curves)
    shared_curves = ((np.frombuffer(data), count) for data, count in copies.items() if count > 1)
    return any(
        len(set(values[np.isfinite(values)])) >= (2 if count == len(curves) else _PAST_COINCIDENCE)
        for values, count in shared_curves
    )
