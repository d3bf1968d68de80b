"""Draws a report as a figure for a paper: a panel for each task, and two across them."""

import importlib.util
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloudrl.analysis.curves import Curve, aggregate_curves, curves, profile_curves
from cloudrl.analysis.report import Report
from cloudrl.errors import Refused
from cloudrl.render.charts import COLOURS, MOST_BANDS, compact, palette
from cloudrl.render.tables import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMN, _PAGE = 3.25, 6.75  # inches, in ICML's and most other two-column styles
_NARROWEST_PANEL = 1.6
_DASHES = ["-", (0, (4, 1.2)), (0, (1, 1)), (0, (4, 1, 1, 1))]
_TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}
_TRAINING_RETURN = re.compile(r"(charts|monitor)/episod(e|ic)_return|rollout/ep_rew_mean")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is no formula
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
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


def check_can_plot(path: Path | None = None) -> None:
    if path and path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise Refused(f"--plot: {path} must end in .pdf, .svg or .png.")
    if not importlib.util.find_spec("matplotlib"):
        raise Refused("--plot needs cloudrl's `plot` extra. Run `pip install matplotlib`.")


def draw(report: Report) -> "Figure":
    """Makes the figure at the size at which it will be printed."""
    import matplotlib

    from cloudrl.render import fitting

    panels, settings = _panels(report), report.settings
    width, *height = settings.size or [_COLUMN if len(panels) == 1 else _PAGE]
    columns = _columns(len(panels), width)
    rows = math.ceil(len(panels) / columns)
    with matplotlib.rc_context(_STYLE):
        size = (
            width,
            height[0] if height else rows * (0.45 + 0.57 * min(width / columns, _COLUMN)),
        )
        figure = fitting.PaperFigure(figsize=size, dpi=300, layout="constrained")
        lines: dict[str, Any] = {}
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            lines |= _draw_panel(axes, panel, report)
            # A label is left out where the panel to the left, or the one below, has the same.
            left = panels[index - 1] if index % columns else None
            below = panels[index + columns] if index + columns < len(panels) else None
            if not (left and left.y_label == panel.y_label):
                axes.set_ylabel(_text(panel.y_label))
            if not (below and below.x_label == panel.x_label):
                axes.set_xlabel(panel.x_label)
        if settings.title:
            figure.suptitle(_text(settings.title), wrap=True)
        entries = {_text(label): lines[label] for label in report.labels if label in lines}
        fitting.add_legend(figure, entries, may_grow=not height)
        fitting.fit_text(figure)
    return figure


def _panels(report: Report) -> list[_Panel]:
    if not report.groups:
        raise Refused("--plot: no run has a score, so there is nothing to draw.")
    settings, panels = report.settings, []
    by_task = {t: curves(report, (g for g in report.groups if g.task == t)) for t in report.tasks}
    x_label, unit = "Steps", 1
    if settings.x_axis == "time":
        longest = max(curve.steps[-1] for drawn in by_task.values() for curve in drawn)
        name = next((k for k, size in _TIME_UNITS.items() if longest >= 3 * size), "seconds")
        x_label, unit = f"Wall time ({name})", _TIME_UNITS[name]
    for kind in dict.fromkeys(settings.panels):
        if kind == "tasks":
            y_label = settings.y_label or _y_label(report)
            panels += [
                _Panel(t or "", drawn, x_label, y_label, unit) for t, drawn in by_task.items()
            ]
        elif kind == "aggregate" and report.aggregates:
            drawn, is_share = aggregate_curves(report)
            share = "% of longest time" if settings.x_axis == "time" else "% of training"
            label, size = (share, 0.01) if is_share else (x_label, unit)
            panels.append(_Panel("All tasks", drawn, label, "Normalised IQM", size))
        elif kind == "profile" and report.profiles:
            labels = "Normalised score", "Share of runs above"
            panels.append(_Panel("Performance profile", profile_curves(report), *labels))
    if not panels:
        raise Refused("--panels: `aggregate` and `profile` need configurations on several tasks.")
    return panels


def _y_label(report: Report) -> str:
    """Words a library's name for the training return as a paper would."""
    is_return = not report.settings.metric and _TRAINING_RETURN.fullmatch(report.metric)
    return "Episodic return" if is_return else report.metric


def _columns(count: int, width: float) -> int:
    """Takes the fewest rows in which the panels fit, and fills them evenly."""
    most = max(1, int(width / _NARROWEST_PANEL))
    return math.ceil(count / math.ceil(count / most))


def _draw_panel(axes: "Axes", panel: _Panel, report: Report) -> dict[str, Any]:
    styles, lines = palette(report), {}
    for curve in panel.curves:
        (key, colour), x = styles[curve.label], curve.steps / panel.x_unit
        # From the fifth on, a dash tells lines apart in grey print too.
        dashes = _DASHES[(key // 4 + key // len(COLOURS) // 2) % len(_DASHES)]
        marker = "o" if curve.is_point else ""
        (lines[curve.label],) = axes.plot(
            x, curve.mean, color=colour, linestyle=dashes, marker=marker, label=_text(curve.label)
        )
        lines[curve.label].set_clip_on(not curve.is_point)  # the axis has no margin
        if len(styles) <= MOST_BANDS:
            alpha = 0.18 if len(styles) <= 4 else 0.1
            axes.fill_between(x, curve.low, curve.high, color=colour, alpha=alpha, linewidth=0)
    axes.set_title(_text(panel.title))
    start, end = axes.get_xlim()
    if 0 < start < 0.15 * end:
        axes.set_xlim(0, end * 1.02)  # which takes in the round number just past the last point
    axes.xaxis.set_major_formatter(lambda value, _: _tick(compact(value)))
    is_large = max(map(abs, axes.get_ylim())) >= 10_000
    axes.yaxis.set_major_formatter(
        lambda v, _: _tick(compact(v) if is_large else f"{round(v, 12) + 0:.10g}")
    )
    return lines


def _tick(number: str) -> str:
    return number.replace("-", "\N{MINUS SIGN}")


def _text(text: str) -> str:
    return str(plain(text))
