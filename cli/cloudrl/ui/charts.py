"""Gives configurations their colours and shapes, and turns curves into lines to draw."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cloudrl.analysis.curves import Curve
from cloudrl.analysis.intervals import FEWEST_FOR_INTERVAL
from cloudrl.analysis.report import Aggregate, Group
from cloudrl.analysis.significance import Array
from cloudrl.analysis.thinning import unbroken
from cloudrl.ui.axes import Axis, LogAxis, margin

MOST_BANDS = 8  # more would hide each other, so the rest show on hover
BANDS = f"Bands are 95% intervals; a mean of under {FEWEST_FOR_INTERVAL} seeds has their range."
GAPS = "A line breaks where a seed logged NaN."

# No reader can tell more than about eight colours apart, so each row has a shape of its own. The
# colours of one row stay apart for colour-blind readers too. The first six are Okabe and Ito's.
_ROWS = [
    "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #555555 #9977ff",
    "#990088 #bb0000 #00cc77 #0088ff #3344cc #777788 #ff88dd #aa8800",
    "#884400 #7733bb #bb55cc #ff8866 #bb2266 #668800 #77bbaa #bb99ff",
    "#006600 #88aa00 #ccaa88 #664488 #aa6666 #8855dd #7799ff #ee55aa",
    "#225588 #996600 #ee4466 #9977bb #993344 #dd99bb #4466ee #aabb55",
    "#ff7799 #bb4499 #aaaadd #5577cc #556600 #888855 #774455 #33bb33",
    "#3399aa #cc77ff #994477 #5555bb #665522 #77bb77 #aa7744 #ff8800",
    "#6677ff #aaaaaa #777733 #dd4488 #992266 #dd8800 #ee88ff #0055aa",
]
COLOURS = " ".join(_ROWS).split()
_SHAPES = [  # their corners, in pixels
    "",
    "-3,-3 3,-3 3,3 -3,3",  # a square
    "0,-5 4.5,3 -4.5,3",  # a triangle
    "-1,-5 1,-5 1,-1 5,-1 5,1 1,1 1,5 -1,5 -1,1 -5,1 -5,-1 -1,-1",  # a plus
    "0,-5 4,0 0,5 -4,0",  # a diamond
    "0,5 4.5,-3 -4.5,-3",  # a triangle on its tip
    "-4,-4 4,-4 -4,4 4,4",  # an hourglass
    "0,-6 1.4,-1.9 5.7,-1.9 2.2,.7 3.5,4.9 0,2.3 -3.5,4.9 -2.2,.7 -5.7,-1.9 -1.4,-1.9",  # a star
]
_MARKERS = 4  # along a line


class Style(NamedTuple):
    key: int
    colour: str
    shape: str = ""  # the corners of the markers on its line, if it has any

    @classmethod
    def of(cls, key: int) -> "Style":
        """Returns one of 512 styles. Once the colours are used up, they take other shapes."""
        lap, place = divmod(key, len(COLOURS))
        row = place * len(_ROWS) // len(COLOURS)
        return cls(key, COLOURS[place], _SHAPES[(row + lap) % len(_SHAPES)])

    @property
    def corners(self) -> Array:
        return np.array(self.shape.replace(",", " ").split(), float).reshape(-1, 2)

    def marked(self, curve: Curve) -> Array:
        """Returns the indexes of the points that get a marker. They differ from line to line."""
        drawn = np.flatnonzero(~np.isnan(curve.mean))
        shares = (np.arange(_MARKERS) + self.key * 0.618 % 1) / _MARKERS
        return np.unique(drawn[(shares * len(drawn)).astype(int)]) if len(drawn) else drawn


def palette(labels: Iterable[str]) -> dict[str, Style]:
    """Gives each configuration its style, in the order in which they first occur."""
    return {label: Style.of(key) for key, label in enumerate(dict.fromkeys(labels))}


def task_name(task: str | None) -> str:
    """Names one of several tasks, even that of the runs which name none."""
    return task if task and task.strip() else "(no task)"


class Frame(NamedTuple):
    """Holds a chart's size and axes, and the pixel and text of each tick."""

    width: int
    height: int
    x: Axis
    y: Axis
    x_ticks: list[tuple[str, str]]
    y_ticks: list[tuple[str, str]]

    @classmethod
    def around(
        cls,
        steps: Iterable[float],
        values: Array,
        width: int,
        height: int,
        log: bool = False,
        unit: float = 1,
    ) -> "Frame":
        """Fits the axes to these values, with room for their ticks. Those of x are in `unit`s."""
        numbers = values[~np.isnan(values)]
        y = (LogAxis if log else Axis).over(numbers if len(numbers) else [0], height - 26, 10)
        y_ticks = y.labelled(min(7, height / 36)) if len(numbers) else []
        x = Axis.over(steps, margin(text for _, text in y_ticks), width - 20)
        x_ticks = replace(x, low=x.low / unit, high=x.high / unit).labelled(min(7, width / 60))
        return cls(width, height, x, y, x_ticks, y_ticks)

    def lines(self, steps: Array, values: Array, where: Array | bool = True) -> list[list[str]]:
        """Returns the points of each unbroken part of a line."""
        parts = unbroken(~np.isnan(values) & where)
        return [self.points(steps[part], values[part]) for part in parts]

    def bands(self, curve: Curve) -> list[list[str]]:
        """Returns the outline of each unbroken part of a band."""
        tops, bottoms = (self.lines(curve.steps, end) for end in (curve.high, curve.low))
        return [top + bottom[::-1] for top, bottom in zip(tops, bottoms, strict=True)]

    def points(self, steps: Array, values: Array) -> list[str]:
        places = np.column_stack([self.x.pixels(steps), self.y.pixels(values)])
        return ("%.1f,%.1f " * len(places) % tuple(places.ravel().tolist())).split()

    def markers(self, curve: Curve, style: Style) -> str:
        """Returns the SVG path of the shapes along a curve."""
        at = style.marked(curve)
        centres = np.column_stack([self.x.pixels(curve.steps[at]), self.y.pixels(curve.mean[at])])
        shapes = (centres[:, None] + style.corners).tolist()
        return "".join(f"M{' '.join(f'{x:.1f},{y:.1f}' for x, y in each)}z" for each in shapes)


def report_frame(curves: Sequence[Curve], width: int, height: int) -> Frame:
    """Returns the frame that fits a report's means, and the bands of the best."""
    ends = (end for curve in curves[:MOST_BANDS] for end in (curve.low, curve.high))
    values = np.concatenate([*(curve.mean for curve in curves), *ends])
    steps = (step for curve in curves for step in curve.steps[[0, -1]])
    return Frame.around(steps, values, width, height)


def bar_axis(scores: Iterable[float], rows: Iterable[Group | Aggregate]) -> Axis:
    return Axis.over([*scores, *(end for row in rows for end in row.ci or ())], 5, 215)
