"""The colours and axes of charts."""

import colorsys
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cloudrl.analysis.curves import Curve
from cloudrl.analysis.report import Aggregate, Group, Report

MOST_BANDS = 6  # more would hide each other, so the rest show on hover
# Okabe and Ito's, which stay apart for colour-blind readers.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]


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
    labels = dict.fromkeys(group.label for group in report.groups)
    colours = _COLOURS if len(labels) <= len(_COLOURS) else [_hue(n) for n in range(len(labels))]
    return {label: Style(key, colours[key]) for key, label in enumerate(labels)}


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


def _hue(n: int) -> str:
    rgb = colorsys.hls_to_rgb(n * 0.382 % 1, 0.35 + n % 2 * 0.15, 0.7)
    return "#" + bytes(round(part * 255) for part in rgb).hex()
