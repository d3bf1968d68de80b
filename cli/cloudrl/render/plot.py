"""The curves as a figure for a paper."""

import importlib.util
import math
from pathlib import Path

from cloudrl.analysis.curves import colours, curves
from cloudrl.analysis.report import Report
from cloudrl.errors import Refused
from cloudrl.render.charts import MOST_BANDS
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
    palette, tasks = colours(report), report.tasks
    columns = min(len(tasks), 3)
    rows, legend_columns = math.ceil(len(tasks) / columns), min(len(palette), columns + 1)
    size = (1.5 + 3.5 * columns, 3 * rows + 0.22 * math.ceil(len(palette) / legend_columns))
    # A $ in a name is no formula, and journals refuse the Type 3 fonts that are the default.
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}):
        figure = Figure(figsize=size, layout="constrained")
        lines = {}
        for index, task in enumerate(tasks, 1):
            axes = figure.add_subplot(rows, columns, index)
            for curve in curves(report, task):
                colour, marker = palette[curve.label], "o" * bool(curve.steps[0] == curve.steps[-1])
                (lines[curve.label],) = axes.plot(
                    curve.steps, curve.mean, color=colour, marker=marker
                )
                if len(palette) <= MOST_BANDS:
                    band = (curve.mean - curve.margin, curve.mean + curve.margin)
                    axes.fill_between(curve.steps, *band, color=colour, alpha=0.15, linewidth=0)
            axes.set(title=str(plain(task or "")), xlabel="step", ylabel=str(plain(report.metric)))
            axes.spines[["top", "right"]].set_visible(False)
        labels = [str(plain(label)) for label in lines]
        figure.legend(
            lines.values(), labels, loc="outside lower center", ncols=legend_columns, frameon=False
        )
        figure.savefig(path, dpi=200, bbox_inches="tight")
