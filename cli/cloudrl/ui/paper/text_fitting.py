"""Fits a figure's text into the room that it has, by measuring it. It needs matplotlib."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import Formatter, MaxNLocator

from cloudrl.ui.axes import tick_texts

_MOST_TICKS = 6
_TICK_GAP = 5  # points
_SMALLEST_FONT = 6.5
_WORD = re.compile(r".{1,16}?(?:[ /_,-]+|(?<=[a-z])(?=[A-Z][a-z])|$)|.{16}")  # where a line may end


class PaperFigure(Figure):
    """Saves a figure without Type 3 fonts, which journals refuse."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        FigureCanvasAgg(self)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **kwargs)


class ExactTicks(Formatter):
    """Words ticks as the pages do."""

    def __init__(self, units_from: float) -> None:
        self._units_from = units_from

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        if spacing := len(values) > 1 and abs(values[1] - values[0]):  # or 0 may be 1e-17
            values = [round(float(each), 3 - math.floor(math.log10(spacing))) for each in values]
        texts = tick_texts(values, self._units_from)
        return [text.replace("-", "\N{MINUS SIGN}") for text in texts]


def add_legend(figure: Figure, entries: Mapping[str, Any], note: str, may_grow: bool) -> None:
    """Puts a legend and a note below the panels, in as few rows as fit."""
    labels = [f" {label}" if label.startswith("_") else label for label in entries]  # or it hides
    for columns in sorted({math.ceil(len(entries) / n) for n in range(1, len(entries) + 1)})[::-1]:
        legend = figure.legend(
            list(entries.values()),
            labels,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            columnspacing=1.4,
            handlelength=1.8,
            title=note,
        )
        legend.get_title().set(color="0.3", multialignment="center")
        _fit(legend.get_title(), 0.9 * figure.bbox.width)
        if legend.get_window_extent().width <= figure.bbox.width or columns == 1:
            break
        legend.remove()
    for text in legend.get_texts():
        _fit(text, 0.8 * figure.bbox.width)
    if may_grow:
        figure.set_figheight(
            figure.get_figheight() + legend.get_window_extent().height / figure.dpi
        )


def fit_text(figure: Figure) -> None:
    """Fits titles and labels to their panel, and thins ticks that would touch."""
    for title in figure.texts:  # matplotlib's own wrapping would read two $ as a formula
        _fit(title, 0.96 * figure.bbox.width, smallest=float(title.get_fontsize()))
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(_locator(_MOST_TICKS))
    figure.draw_without_rendering()
    for axes in figure.axes:
        _fit(axes.yaxis.label, axes.bbox.height * 1.3)
    if any("\n" in axes.get_ylabel() for axes in figure.axes):  # which narrows the panels
        figure.draw_without_rendering()
    for axes in figure.axes:
        for text in (axes.title, axes.xaxis.label):
            _fit(text, axes.bbox.width * 1.05)
    figure.draw_without_rendering()
    for axes in figure.axes:
        for axis, gap in ((axes.xaxis, _TICK_GAP), (axes.yaxis, 1)):
            for count in range(_MOST_TICKS - 1, 0, -1):
                if _ticks_touch(axis, gap * figure.dpi / 72):
                    axis.set_major_locator(_locator(count))


def _locator(bins: int) -> MaxNLocator:
    return MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10], min_n_ticks=min(bins, 2))


def _ticks_touch(axis: Axis, gap: float) -> bool:
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
    boxes = [text.get_window_extent().padded(gap / 2) for at, text in ticks if low <= at <= high]
    return any(one.overlaps(other) for one, other in itertools.pairwise(boxes))


def _fit(text: Text, room: float, smallest: float = _SMALLEST_FONT) -> None:
    """Shrinks a text a little if that is enough, and else breaks it into lines."""

    def length() -> float:
        box = text.get_window_extent()
        return box.height if text.get_rotation() else box.width

    size = float(text.get_fontsize()) * room / max(length(), room)
    if size >= smallest:
        text.set_fontsize(size)
        return
    text.set_fontsize(smallest)
    lines = [""]
    for word in _WORD.findall(text.get_text()):
        text.set_text((lines[-1] + word).rstrip())
        lines[-1:] = [lines[-1], word] if lines[-1] and length() > room else [lines[-1] + word]
    text.set_text("\n".join(line.rstrip() for line in lines))
