"""Places values on a chart's axes, and chooses and words their ticks."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cloudrl.analysis.significance import Array

_TINY = 1e-250  # less is drawn as 0, since an axis's own arithmetic would underflow
_FLAT = 1e-12  # of a value; ticks any closer would need more digits than a float has
_LETTER = 7.8  # pixels, in the widest of the usual fonts
_UNITS = ((1e15, 1, ""), (1e12, 1e12, "T"), (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e3, 1e3, "k"))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # in pixels
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        numbers = list(values)
        low, high = float(min(numbers)), float(max(numbers))
        is_flat = math.isclose(low, high, rel_tol=_FLAT, abs_tol=_TINY)
        room = (abs(low) / 10 if abs(low) > _TINY else 1) if is_flat else 0
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> str:
        return f"{self.pixels(value):.1f}"

    def pixels(self, values: ArrayLike) -> Array:
        """Returns the pixel of each value. Values beyond the axis lie on its ends."""
        ends = np.array([self.low, self.high])
        places = self._scaled(np.clip(values, *ends))
        return np.asarray(np.interp(places, self._scaled(ends), [self.start, self.end]))

    def _scaled(self, values: Array) -> Array:
        return values

    def ticks(self, most: float = 7) -> list[float]:
        rough = (self.high - self.low) / most
        power = math.floor(math.log10(rough))
        factor = next(each for each in (1, 2, 5, 10) if each * 10.0**power >= rough * (1 - 1e-9))
        first, last = (end / (factor * 10.0**power) for end in (self.low, self.high))
        multiples = range(math.ceil(first - 1e-9), math.floor(last + 1e-9) + 1)
        ticks = [float(f"{n * factor}e{power}") for n in multiples]
        return ticks if ticks[1:] else Axis.ticks(self, most + 1)  # one alone gives no scale

    def labelled(self, most: float = 7, overhang: float = 20) -> list[tuple[str, str]]:
        """Returns each tick's pixel and text.

        On an x axis, no two texts touch, and none reaches more than `overhang` past its end.
        """
        ticks = self.ticks(most)
        if self.end < self.start:
            return list(zip(map(self, ticks), tick_texts(ticks), strict=True))
        texts, places = tick_texts(ticks, units_from=1e3), self.pixels(ticks)
        width = max(map(len, texts), default=0) * _LETTER
        every = math.ceil((width + _LETTER) / np.diff(places).min(initial=math.inf)) or 1
        fitting = [
            (f"{place:.1f}", text)
            for place, text in zip(places, texts, strict=True)
            if len(text) * _LETTER / 2 <= min(place, self.end + overhang - place)
        ]
        return fitting[::every]

    @property
    def digits(self) -> int:
        """Returns how many significant digits tell apart the values of neighbouring pixels."""
        size = max(abs(self.low), abs(self.high))
        return max(4, min(15, 3 + math.ceil(math.log10(size / (self.high - self.low)))))


@dataclass(frozen=True)
class LogAxis(Axis):
    """Draws the logarithm of each value's size, on the side of 0 where the value lies."""

    linear_within: float = 0  # of 0, if the axis reaches it

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float) -> "LogAxis":
        numbers = np.fromiter(values, float)
        numbers[np.abs(numbers) <= _TINY] = 0
        plain = Axis.over([numbers.min(), numbers.max()], start, end)
        if plain.low > 0 or plain.high < 0:
            return cls(plain.low, plain.high, start, end)
        # A curve that crosses 0 comes as near to it as chance has it, so the least is no guide.
        small = np.quantile(np.abs(numbers[numbers != 0]), 0.1) if numbers.any() else 1
        return cls(plain.low, plain.high, start, end, float(f"1e{math.floor(math.log10(small))}"))

    def _scaled(self, values: Array) -> Array:
        if not (near := self.linear_within):
            return np.asarray(np.sign(values) * np.log10(np.abs(values)))
        beyond = np.log10(np.maximum(np.abs(values), near)) - math.log10(near)
        return np.asarray(np.clip(values, -near, near) / near + np.sign(values) * beyond)

    def ticks(self, most: float = 7) -> list[float]:
        least, greatest = sorted([abs(self.low), abs(self.high)])
        first = math.floor(math.log10(self.linear_within or least) + 1e-9)
        powers = range(first, math.floor(math.log10(greatest)) + 2)
        room = abs(self.end - self.start) / (most + 1) * 0.7
        thinned = (((1,), every) for every in range(1, len(powers) + 1))
        for factors, every in itertools.chain([((1, 2, 5), 1), ((1, 3), 1)], thinned):
            kept = powers[every - 1 :: every] if self.linear_within else powers[::every]
            sizes = [float(f"{factor}e{power}") for power in kept for factor in factors]
            signed = [*(-size for size in reversed(sizes)), 0.0, *sizes]
            ticks = [tick for tick in signed if self.low <= tick <= self.high]
            if np.abs(np.diff(self.pixels(ticks))).min(initial=math.inf) >= room:
                break
        is_narrow = not self.linear_within and greatest < least * 10
        return ticks if len(ticks) > 1 + is_narrow else super().ticks(most)


def tick_texts(ticks: Sequence[float], units_from: float = 1e4) -> list[str]:
    """Words an axis's ticks exactly, as in 0.25, 1e-9, 1.5M or 1000000.2."""
    values = [float(tick) + 0 for tick in ticks]  # never -0
    plain, short = list(map(_plain, values)), list(map(_with_unit, values))
    is_large = max(map(abs, values), default=0) >= units_from
    return short if is_large and max(map(len, short)) <= max(map(len, plain)) else plain


def margin(texts: Iterable[str]) -> int:
    """Returns the pixels that a y axis with these texts needs to its left."""
    return math.ceil(max([5, *map(len, texts)]) * _LETTER) + 10


def _plain(value: float) -> str:
    digits, _, power = f"{value:.15g}".partition("e")
    return f"{digits}e{int(power)}" if power else digits


def _with_unit(value: float) -> str:
    _, size, unit = next((each for each in _UNITS if abs(value) >= each[0]), _UNITS[0])
    return f"{_plain(value / size)}{unit}"
