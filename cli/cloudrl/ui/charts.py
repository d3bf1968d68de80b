"""Defines the colours and axes of charts, and turns curves and trials into points to draw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cloudrl.analysis.curves import Curve, LiveCurve
from cloudrl.analysis.intervals import FEWEST_FOR_INTERVAL
from cloudrl.analysis.report import Aggregate, Group
from cloudrl.analysis.significance import Array
from cloudrl.analysis.thinning import unbroken

MOST_BANDS = 8  # more would hide each other, so the rest show on hover
# They stay apart for colour-blind readers: six of Okabe and Ito's, a grey and Paul Tol's wine.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#882255"]
BANDS = f"Bands are 95% intervals; a mean of under {FEWEST_FOR_INTERVAL} seeds has their range."
GAPS = "A line breaks where a seed logged NaN."

_TINY = 1e-250  # less is drawn as 0, since an axis's own arithmetic would underflow


class Style(NamedTuple):
    key: int
    colour: str

    @classmethod
    def of(cls, key: int) -> "Style":
        return cls(key, COLOURS[key % len(COLOURS)])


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
        is_flat = math.isclose(low, high, abs_tol=_TINY)
        room = (abs(low) / 10 if abs(low) > _TINY else 1) if is_flat else 0
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> str:
        share = (value - self.low) / (self.high - self.low)
        return f"{self.start + share * (self.end - self.start):.1f}"

    def pixels(self, values: Array) -> Array:
        """Returns the pixel of each value. Values beyond the axis lie on its ends."""
        return np.asarray(np.interp(values, [self.low, self.high], [self.start, self.end]))

    def ticks(self, most: float = 7) -> list[float]:
        rough = (self.high - self.low) / most
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [
            n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]


class LogAxis(Axis):
    """Draws values in logarithms. Its `low` and `high` are exponents of ten."""

    def __call__(self, value: float) -> str:
        return super().__call__(math.log10(value) if value > 0 else self.low)

    def pixels(self, values: Array) -> Array:
        return super().pixels(np.log10(np.maximum(values, 10.0**self.low)))

    def ticks(self, most: float = 7) -> list[float]:
        low, high = 10.0**self.low, 10.0**self.high
        if self.high - self.low < 1:
            return [tick for tick in Axis(low, high, 0, 1).ticks(most) if tick > 0]
        powers = range(math.floor(self.low), math.floor(self.high) + 1)
        factors = (1, 2, 5) if (self.high - self.low) * 3 <= most + 1 else (1,)
        ticks = [t for p in powers for f in factors if low <= (t := f * 10.0**p) <= high]
        return ticks[:: math.ceil(len(ticks) / (most + 1)) or 1]


def palette(labels: Iterable[str]) -> dict[str, Style]:
    """Gives each configuration its style, in the order in which they first occur."""
    return {label: Style.of(key) for key, label in enumerate(dict.fromkeys(labels))}


def compact(value: float) -> str:
    """Formats a tick's value, as in 20k or 1.5M."""
    sizes = ((1e9, "B"), (1e6, "M"), (1e3, "k"))
    size, unit = next((each for each in sizes if abs(value) >= each[0]), (1, ""))
    return f"{round(value / size, 12) + 0:.10g}{unit}"


def step_axis(curves: Sequence[Curve], start: float, end: float) -> Axis:
    return Axis.over((step for curve in curves for step in curve.steps[[0, -1]]), start, end)


def value_axis(
    curves: Sequence[Curve], start: float, end: float, log: bool = False, seeds: bool = False
) -> Axis:
    """Returns an axis that fits the means, and the bands or seeds. `log` needs a positive value."""
    drawn = [curve.mean for curve in curves]
    for curve in curves if seeds else curves[:MOST_BANDS]:
        # The band of a few seeds can be far wider than they are apart, and would flatten all.
        drawn += [curve.seeds.ravel()] if isinstance(curve, LiveCurve) else [curve.low, curve.high]
    values = np.concatenate(drawn)
    values = values[~np.isnan(values)]
    if log and len(powers := np.log10(values[values > _TINY])):
        return LogAxis.over([powers.min(), powers.max()], start, end)
    return Axis.over([values.min(), values.max()] if len(values) else [0], start, end)


def bar_axis(scores: Iterable[float], rows: Iterable[Group | Aggregate]) -> Axis:
    return Axis.over([*scores, *(end for row in rows for end in row.ci or ())], 5, 215)


def lines(
    x: Axis, y: Axis, steps: Array, values: Array, where: Array | bool = True
) -> list[list[str]]:
    """Returns the points of each unbroken part of a line."""
    parts = unbroken(~np.isnan(values) & where)
    return [_points(x, y, steps[part], values[part]) for part in parts]


def mean_lines(x: Axis, y: Axis, curve: Curve) -> list[tuple[bool, list[str]]]:
    """Returns the parts of a mean's line, each with whether some seeds are missing from it."""
    lacking = curve.lacks_seeds if isinstance(curve, LiveCurve) else np.zeros(len(curve.mean), bool)
    joined = np.convolve(lacking, np.ones(3))[1:-1] > 0
    return [
        (is_partial, points)
        for is_partial, where in ((False, ~lacking), (True, joined))
        for points in lines(x, y, curve.steps, curve.mean, where)
    ]


def bands(x: Axis, y: Axis, curve: Curve) -> list[list[str]]:
    """Returns the outline of each unbroken part of a band."""
    tops, bottoms = (lines(x, y, curve.steps, end) for end in (curve.high, curve.low))
    return [top + bottom[::-1] for top, bottom in zip(tops, bottoms, strict=True)]


def _points(x: Axis, y: Axis, steps: Array, values: Array) -> list[str]:
    places = np.column_stack([x.pixels(steps), y.pixels(values)])
    return ("%.1f,%.1f " * len(places) % tuple(places.ravel().tolist())).split()


def readings(curve: LiveCurve) -> str:
    """Lists the mean, the band and the number of runs at each step, for the page's tooltip."""
    reaches = curve.mean - curve.low, curve.high - curve.mean
    figures = np.nan_to_num(np.column_stack([curve.mean, *reaches, curve.counts]))
    return ("%.5g,%.2g,%.2g,%d " * len(figures) % tuple(figures.ravel().tolist())).rstrip()
