"""The page's charts, as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from cloudrl.analysis.curves import Curve
from cloudrl.analysis.statistics import Interval
from cloudrl.render.tables import number

_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 960, 340, 56, 40
_BAR = 220
MOST_BANDS = 6  # more would hide each other, so the rest show on hover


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
        room = (abs(low) / 10 or 1) * math.isclose(low, high)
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


def curve_chart(curves: Sequence[Curve], colours: dict[str, str], keys: dict[str, int]) -> str:
    """`curves` are best first. `keys` ties each to its row, for the highlight on hover."""
    x = Axis.over((step for c in curves for step in c.steps[[0, -1]]), _LEFT, _WIDTH - 40)
    reach = [(c.mean - c.margin, c.mean + c.margin) for c in curves[:MOST_BANDS]]
    lines = [*(line for pair in reach for line in pair), *(c.mean for c in curves)]
    y = Axis.over(
        (end for line in lines for end in (line.min(), line.max())), _HEIGHT - _BOTTOM, 10
    )
    parts = [
        *(
            f'<path class="grid" d="M{_LEFT} {y(tick)}H{x.end}"/>'
            f'<text x="{_LEFT - 8}" y="{y(tick)}" dy="4" text-anchor="end">{number(tick)}</text>'
            for tick in y.ticks()
        ),
        *(
            f'<text x="{x(tick)}" y="{y.start + 18}" text-anchor="middle">{tick:,.10g}</text>'
            for tick in x.ticks()
        ),
        f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 2}" text-anchor="middle">step</text>',
    ]

    def points(steps: Iterable[float], values: Iterable[float]) -> str:
        return " ".join(f"{x(step)},{y(value)}" for step, value in zip(steps, values, strict=True))

    for place, curve in reversed(list(enumerate(curves))):
        upper = points(curve.steps, curve.mean + curve.margin)
        lower = points(curve.steps[::-1], (curve.mean - curve.margin)[::-1])
        is_point = curve.steps[0] == curve.steps[-1]
        parts.append(
            f'<g class="k{keys[curve.label]}{" minor" * (place >= MOST_BANDS)}" '
            f'color="{colours[curve.label]}"><title>{escape(curve.label)}</title>'
            f'<polygon points="{upper} {lower}"/>'
            f'<polyline points="{points(curve.steps, curve.mean)}"/>'
            + f'<circle r="4" cx="{x(curve.steps[0])}" cy="{y(curve.mean[0])}"/>' * bool(is_point)
            + "</g>"
        )
    return f'<svg class="curves" role="img" viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(parts)}</svg>'


def bar_axis(values: Iterable[float]) -> Axis:
    return Axis.over(values, 5, _BAR - 5)


def interval_bar(
    axis: Axis, colour: str, centre: float, ci: Interval | None, scores: Sequence[float] = ()
) -> str:
    """The interval as a bar, its centre as a tick, and each seed as a dot."""
    bar = f'<path class="bar" d="M{axis(ci[0])} 9H{axis(ci[1])}"/>' if ci else ""
    dots = "".join(f'<circle r="2" cy="9" cx="{axis(score)}"/>' for score in scores[:200])
    tick = f'<path class="tick" d="M{axis(centre)} 1V17"/>'
    return f'<svg width="{_BAR}" height="18" color="{colour}">{bar}{dots}{tick}</svg>'
