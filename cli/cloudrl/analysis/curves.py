"""Learning curves, averaged over seeds, for the page and the plot."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cloudrl.analysis.report import Group, Report
from cloudrl.analysis.scoring import CURVE_POINTS
from cloudrl.analysis.significance import Array, margin


@dataclass(frozen=True)
class Curve:
    label: str
    steps: Array
    mean: Array
    low: Array  # the 95% interval at each step, which is the mean itself for one seed
    high: Array

    @property
    def is_point(self) -> bool:
        return bool(self.steps[0] == self.steps[-1])


def curves(report: Report, groups: Iterable[Group]) -> list[Curve]:
    """Average each group over the steps that all its seeds reached, so that none is made up."""
    by_id = {(run.experiment, run.status.id): run.curve for run in report.runs}
    found = []
    for group in groups:
        runs = [c for id_ in group.runs if (c := by_id[group.experiment, id_]) is not None]
        start, end = max(run[0, 0] for run in runs), min(run[0, -1] for run in runs)
        steps = np.linspace(min(start, end), end, CURVE_POINTS)
        values = np.array([np.interp(steps, *run) for run in runs])
        mean, n = values.mean(axis=0), group.n
        half = margin(values.std(axis=0, ddof=1) / n**0.5, n - 1) if n > 1 else 0
        found.append(Curve(group.label, steps, mean, mean - half, mean + half))
    return found
