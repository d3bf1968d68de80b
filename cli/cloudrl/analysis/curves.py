"""Learning curves, averaged over seeds, for the page and the plot."""

import colorsys
from dataclasses import dataclass

import numpy as np

from cloudrl.analysis import student
from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import CURVE_POINTS
from cloudrl.analysis.significance import Array

# Okabe and Ito's, which stay apart for colour-blind readers.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]


@dataclass(frozen=True)
class Curve:
    label: str
    steps: Array
    mean: Array
    margin: Array  # half the 95% interval at each step; zero for one seed


def curves(report: Report, task: str | None) -> list[Curve]:
    """Each over the steps that all its seeds reached, so that no seed is made up or dropped."""
    by_id = {(run.experiment, run.status.id): run.curve for run in report.runs}
    found = []
    for group in (group for group in report.groups if group.task == task):
        runs = [c for id_ in group.runs if (c := by_id[group.experiment, id_]) is not None]
        start, end = max(run[0, 0] for run in runs), min(run[0, -1] for run in runs)
        steps = np.linspace(min(start, end), end, CURVE_POINTS)
        values = np.array([np.interp(steps, *run) for run in runs])
        margin = np.zeros(CURVE_POINTS)
        if group.n > 1:
            margin = student.critical(group.n - 1) * values.std(axis=0, ddof=1) / group.n**0.5
        found.append(Curve(group.label, steps, values.mean(axis=0), margin))
    return found


def colours(report: Report) -> dict[str, str]:
    labels = list(dict.fromkeys(group.label for group in report.groups))
    if len(labels) <= len(_COLOURS):
        return dict(zip(labels, _COLOURS, strict=False))
    hues = (
        colorsys.hls_to_rgb(n * 0.382 % 1, 0.35 + n % 2 * 0.15, 0.7) for n in range(len(labels))
    )
    return {
        label: "#" + "".join(f"{round(part * 255):02x}" for part in rgb)
        for label, rgb in zip(labels, hues, strict=True)
    }
