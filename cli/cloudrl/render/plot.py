"""Draws the curves as a figure for a paper."""

import importlib.util
import math
from pathlib import Path

from cloudrl.analysis.curves import curves
from cloudrl.analysis.report import Report
from cloudrl.errors import Refused
from cloudrl.render.charts import MOST_BANDS, palette
from cloudrl.render.tables import plain


def check_can_plot(path: Path) -> None:
    if path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise Refused(f"--plot: {path} must end in .pdf, .svg or .png.")
    if not importlib.util.find_spec("matplotlib"):
        raise Refused("--plot needs cloudrl's `plot` extra. Run `pip install matplotlib`.")


def plot(report: Report, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    if not report.groups:
        raise Refused("--plot: no run has finished, so there is nothing to draw.")
    styles, tasks = palette(report), report.tasks
    columns = min(len(tasks), 3)
    rows, legend_columns = math.ceil(len(tasks) / columns), min(len(styles), columns + 1)
    size = (1.5 + 3.5 * columns, 3 * rows + 0.22 * math.ceil(len(styles) / legend_columns))
    # A $ in a name is no formula, and journals refuse the Type 3 fonts that are the default.
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}):
        figure = Figure(figsize=size, layout="constrained")
        lines = {}
        for index, task in enumerate(tasks, 1):
            axes = figure.add_subplot(rows, columns, index)
            for curve in curves(report, (group for group in report.groups if group.task == task)):
                colour, steps = styles[curve.label].colour, curve.steps
                marker = "o" if curve.is_point else ""
                (lines[curve.label],) = axes.plot(steps, curve.mean, color=colour, marker=marker)
                if len(styles) <= MOST_BANDS:
                    axes.fill_between(steps, curve.low, curve.high, color=colour, alpha=0.15, lw=0)
            axes.set(title=str(plain(task or "")), xlabel="step", ylabel=str(plain(report.metric)))
            axes.spines[["top", "right"]].set_visible(False)
        labels = [str(plain(label)) for label in lines]
        figure.legend(
            lines.values(), labels, loc="outside lower center", ncols=legend_columns, frameon=False
        )
        figure.savefig(path, dpi=200, bbox_inches="tight")
