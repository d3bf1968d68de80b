"""Draws a report as a figure for a paper: a panel for each task, and two across them."""

import importlib.util
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cloudrl.analysis.curves import Curve, aggregate_curves, curves, profile_curves
from cloudrl.analysis.intervals import FEWEST_FOR_INTERVAL
from cloudrl.analysis.report import Report
from cloudrl.analysis.thinning import unbroken
from cloudrl.analysis.verdict_text import NORMALISED_IQM, SeedCounts, which_is_better
from cloudrl.core.errors import Refused
from cloudrl.ui.charts import BANDS, GAPS, MOST_BANDS, Style, palette, task_name
from cloudrl.ui.run_text import without_codes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMN, _PAGE = 3.25, 6.75  # inches, in ICML's and most other two-column styles
_NARROWEST_PANEL = 1.6
# Where all runs end close together, they start far below the worst, and their ends would not show.
_OWN_SCALE_FLOOR = -3
_MOST_MARKS = 5  # in a panel
_MARKS_STYLE: dict[str, Any] = {
    "fontsize": 6.5,
    "frameon": False,
    **dict.fromkeys(("handlelength", "handletextpad", "borderpad", "labelspacing"), 0.1),
}
_DASHES = ["-", (0, (4, 1.2)), (0, (1, 1)), (0, (4, 1, 1, 1))]
_TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}
_TRAINING_RETURN = re.compile(r"(charts|monitor)/episod(e|ic)_return|rollout/ep_rew_mean")
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.parse_math", "text.usetex"), False),  # a $ in a name is no formula
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "legend.title_fontsize": 7,
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 7),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right"), False),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0,
    "grid.color": "0.92",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1,
    "axes.titlepad": 4,
    "axes.labelpad": 2,
    **dict.fromkeys(("xtick.major.pad", "ytick.major.pad"), 2),
    "lines.markersize": 4,
}


@dataclass(frozen=True)
class _Panel:
    title: str
    curves: list[Curve]
    x_label: str
    y_label: str
    x_unit: float = 1
    is_normalised: bool = True
    marks: dict[str, str] = field(default_factory=dict)  # by label, where seeds are lost
    floor: float = -math.inf  # below which the y axis is cut


def check_can_plot(path: Path | None = None) -> None:
    if path and path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise Refused(f"--plot: {path} must end in .pdf, .svg or .png.")
    if not importlib.util.find_spec("matplotlib"):
        raise Refused("--plot needs cloudrl's `plot` extra. Run `pip install matplotlib`.")


def draw(report: Report) -> "Figure":
    """Makes the figure at the size at which it will be printed."""
    import matplotlib
    from matplotlib.lines import Line2D

    from cloudrl.ui.paper import text_fitting as fitting

    seeds, settings = SeedCounts(report), report.settings
    panels = _panels(report, seeds)
    styles = palette(seeds.labels)
    width, *height = settings.size or [_COLUMN if len(panels) == 1 else _PAGE]
    columns = _columns(len(panels), width)
    rows = math.ceil(len(panels) / columns)
    with matplotlib.rc_context(_STYLE):
        size = width, height[0] if height else rows * (0.45 + 0.57 * min(width / columns, _COLUMN))
        figure = fitting.PaperFigure(figsize=size, dpi=300, layout="constrained")
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            _draw_panel(axes, panel, styles)
            # A label is left out where the panel to the left, or the one below, has the same.
            left = panels[index - 1] if index % columns else None
            below = panels[index + columns] if index + columns < len(panels) else None
            if not (left and left.y_label == panel.y_label):
                axes.set_ylabel(without_codes(panel.y_label))
            if not (below and below.x_label == panel.x_label):
                axes.set_xlabel(panel.x_label)
        if settings.title:
            figure.suptitle(without_codes(settings.title))
        drawn, entries = {curve.label for panel in panels for curve in panel.curves}, {}
        for label, style in styles.items():
            if (mark := seeds.mark(label, *seeds.tasks)) or label in drawn:
                name = f"{label} ({mark})" if mark else label
                entries[without_codes(name)] = Line2D([], [], **_line_style(style))
        fitting.add_legend(figure, entries, _note(report, panels), may_grow=not height)
        fitting.fit_text(figure)
    return figure


def _panels(report: Report, seeds: SeedCounts) -> list[_Panel]:
    if not report.groups:
        raise Refused("--plot: no run has a score, so there is nothing to draw.")
    settings, panels = report.settings, []
    by_task = {t: curves(report, (g for g in report.groups if g.task == t)) for t in seeds.tasks}
    x_label, unit = "Steps", 1
    if settings.x_axis == "time":
        longest = max(curve.steps[-1] for drawn in by_task.values() for curve in drawn)
        name = next((k for k, size in _TIME_UNITS.items() if longest >= 3 * size), "seconds")
        x_label, unit = f"Wall time ({name})", _TIME_UNITS[name]
    for kind in dict.fromkeys(settings.panels):
        if kind == "tasks":
            y_label = settings.y_label or _y_label(report)
            for task, drawn in by_task.items():
                # With one task, the legend's marks say it all.
                marks = {k: seeds.mark(k, task) for k in seeds.labels if len(by_task) > 1}
                title = task_name(task) if task or len(by_task) > 1 else ""
                panels.append(_Panel(title, drawn, x_label, y_label, unit, False, marks))
        elif kind == "aggregate" and report.aggregates:
            drawn, is_share, ends_at_score = aggregate_curves(report)
            share = "% of longest time" if settings.x_axis == "time" else "% of training"
            label, size = (share, 0.01) if is_share else (x_label, unit)
            y_label = NORMALISED_IQM if ends_at_score else "Pointwise IQM"
            floor = _OWN_SCALE_FLOOR if ends_at_score and not report.references else -math.inf
            panels.append(_Panel("All tasks", drawn, label, y_label, size, floor=floor))
        elif kind == "profile" and report.profiles:
            labels = "Normalised score", "Share of runs above"
            panels.append(_Panel("Performance profile", profile_curves(report), *labels))
    if not panels:
        raise Refused("--panels: `aggregate` and `profile` need configurations on several tasks.")
    return panels


def _note(report: Report, panels: list[_Panel]) -> str:
    """Returns the note below the legend, without which the figure could be misread."""
    of_tasks = [panel for panel in panels if not panel.is_normalised]
    maximises = report.mode == "max" or not of_tasks
    sentences = [which_is_better(maximises, is_normalised=len(of_tasks) < len(panels))]
    banded = (c for panel in panels if len(panel.curves) <= MOST_BANDS for c in panel.curves)
    if any((curve.low < curve.high).any() for curve in banded):
        has_range = of_tasks and any(1 < g.n < FEWEST_FOR_INTERVAL for g in report.groups)
        sentences.append(BANDS if has_range else "Bands are 95% intervals.")
    if any(curve.has_gap for panel in panels for curve in panel.curves):
        sentences.append(GAPS)
    return " ".join(sentences)


def _y_label(report: Report) -> str:
    """Returns the y axis's label, which for a library's training return is "Episodic return"."""
    is_return = not report.settings.metric and _TRAINING_RETURN.fullmatch(report.metric)
    return "Episodic return" if is_return else report.metric


def _columns(count: int, width: float) -> int:
    """Returns the number of columns that fills the fewest rows evenly."""
    most = max(1, int(width / _NARROWEST_PANEL))
    return math.ceil(count / math.ceil(count / most))


def _line_style(style: Style) -> dict[str, Any]:
    # From the fifth on, a dash tells lines apart in grey print too.
    line = {"color": style.colour, "linestyle": _DASHES[style.key // 4 % len(_DASHES)]}
    if not style.shape:
        return line
    outline = np.vstack([style.corners, style.corners[:1]]) * [1, -1]  # a page's y points down
    return line | {"marker": outline, "markersize": 0.8 * abs(outline).max(), "markeredgewidth": 0}


def _draw_panel(axes: "Axes", panel: _Panel, styles: dict[str, Style]) -> None:
    from matplotlib.lines import Line2D

    from cloudrl.ui.paper.text_fitting import ExactTicks

    count = len(panel.curves)
    for curve in panel.curves:
        style, x = styles[curve.label], curve.steps / panel.x_unit
        (line,) = axes.plot(x, curve.mean, label=without_codes(curve.label), **_line_style(style))
        parts = unbroken(~np.isnan(curve.mean))
        lone = [part.start for part in parts if part.stop - part.start == 1]
        if curve.is_point:
            line.set(marker=line.get_marker() if style.shape else "o", clip_on=False)  # no margin
            axes.vlines(x[0], curve.low[0], curve.high[0], color=style.colour, clip_on=False)
        elif style.shape:
            line.set(markevery=[*style.marked(curve), *lone])
        elif lone:
            line.set(marker="o", markersize=1, markevery=lone)
        if count <= MOST_BANDS:
            alpha = 0.18 if count <= 4 else 0.1
            axes.fill_between(x, curve.low, curve.high, color=style.colour, alpha=alpha, lw=0)
    marked = [(styles[label].colour, mark) for label, mark in panel.marks.items() if mark]
    if len(marked) > _MOST_MARKS:
        marked = [("black", f"{len(marked)} lines lack seeds")]
    if marked:
        colours, marks = zip(*marked, strict=True)
        # A legend with no keys, since that finds the emptiest corner.
        blanks = [Line2D([], [], linestyle="") for _ in marks]
        axes.legend(blanks, marks, labelcolor=colours, **_MARKS_STYLE).set_in_layout(False)
    if not panel.curves:
        axes.tick_params(labelcolor="none")
    axes.set_title(without_codes(panel.title))
    if axes.get_ylim()[0] < panel.floor:
        axes.set_ylim(panel.floor, max(1, axes.dataLim.y1) + 0.1)
    start, end = axes.get_xlim()
    if 0 < start < 0.15 * end:
        axes.set_xlim(0, end * 1.02)  # which takes in the round number just past the last point
    axes.xaxis.set_major_formatter(ExactTicks(units_from=1e3))
    axes.yaxis.set_major_formatter(ExactTicks(units_from=1e4))
