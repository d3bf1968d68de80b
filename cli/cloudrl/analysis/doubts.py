"""Withholds the verdicts that rest on a guess about the metric."""

from collections.abc import Callable, Sequence

import numpy as np

from cloudrl.analysis.gaps import is_finite
from cloudrl.analysis.report import Report
from cloudrl.analysis.significance import Array
from cloudrl.analysis.statistics import Objection
from cloudrl.core.errors import first_few

_MOST_NAMED = 20
_FEWEST_FOR_A_TREND = 4  # points


def doubt_return(report: Report, rivals: Sequence[str], report_on: Callable[[str], Report]) -> None:
    """Withholds each win that does not hold for every metric which could be the return."""
    if rivals:
        names = first_few([report.metric, *rivals], _MOST_NAMED)
        report.warnings.append(
            f"The return could be any of {names}. The first is shown, and a winner must win by "
            "each. --metric NAME scores one alone."
        )
    for rival in rivals:
        if report.wins:
            report.withhold(to_returns([report.metric, *rivals]), unless=report_on(rival).wins)


def doubt_direction(report: Report) -> None:
    """Withholds all wins if higher is only assumed to be better, but training lowers the metric."""
    curves = [r.points[1] for r in report.scored if r.points is not None]
    if not report.settings.objective.is_direction_known and mostly_fall(curves):
        report.withhold(to_direction(report.metric))


def to_returns(names: Sequence[str]) -> Objection:
    return Objection(
        f"the return could be any of {first_few(names, _MOST_NAMED)}, and they disagree",
        "Name one with --metric.",
    )


def to_direction(metric: str) -> Objection:
    return Objection(
        f"training lowers {metric}, and its name does not say which way is better",
        "Give --mode min or --mode max.",
    )


def mostly_fall(curves: Sequence[Array]) -> bool:
    """Returns whether most of these curves end lower than they began, by more than their SD."""

    def falls(values: Array) -> bool:
        values = values[is_finite(values)]
        if len(values) < _FEWEST_FOR_A_TREND:
            return False
        tenth = max(len(values) // 10, 1)
        return bool(values[:tenth].mean() - values[-tenth:].mean() > values.std())

    return bool(curves) and bool(np.mean(list(map(falls, curves))) > 0.5)
