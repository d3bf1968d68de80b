"""The colours and axes of charts."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cloudrl.analysis.curves import Curve
from cloudrl.analysis.report import Aggregate, Group, Report

MOST_BANDS = 8  # more would hide each other, so the rest show on hover
# They stay apart for colour-blind readers: six of Okabe and Ito's, a grey and Paul Tol's wine.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#882255"]


class Style(NamedTuple):
    key: int
    colour: str


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # in pixels
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        numbers = list(values)
        low, high = min(numbers), max(numbers)
        room = (abs(low) / 10 or 1) if math.isclose(low, high) else 0
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> str:
        share = (value - self.low) / (self.high - self.low)
        return f"{self.start + share * (self.end - self.start):.1f}"

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 7
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [
            n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]


def palette(report: Report) -> dict[str, Style]:
    styles = (Style(key, COLOURS[key % len(COLOURS)]) for key in itertools.count())
    return dict(zip(report.labels, styles, strict=False))


def compact(value: float) -> str:
    """Spell a tick like 20k or 1.5M."""
    sizes = ((1e9, "B"), (1e6, "M"), (1e3, "k"))
    size, unit = next((each for each in sizes if abs(value) >= each[0]), (1, ""))
    return f"{round(value / size, 12) + 0:.10g}{unit}"


def step_axis(curves: Sequence[Curve], start: float, end: float) -> Axis:
    return Axis.over((step for curve in curves for step in curve.steps[[0, -1]]), start, end)


def value_axis(curves: Sequence[Curve], start: float, end: float) -> Axis:
    bands = (edge for curve in curves[:MOST_BANDS] for edge in (curve.low, curve.high))
    lines = [*bands, *(curve.mean for curve in curves)]
    return Axis.over((value for line in lines for value in (line.min(), line.max())), start, end)


def bar_axis(scores: Iterable[float], rows: Iterable[Group | Aggregate]) -> Axis:
    return Axis.over([*scores, *(end for row in rows for end in row.ci or ())], 5, 215)


def points(x: Axis, y: Axis, steps: Iterable[float], values: Iterable[float]) -> str:
    return " ".join(f"{x(step)},{y(value)}" for step, value in zip(steps, values, strict=True))
