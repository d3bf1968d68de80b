"""A search's trials as the points of charts."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cloudrl.analysis.number_text import number
from cloudrl.spec.labels import shown
from cloudrl.state.tuning import Trial
from cloudrl.ui.charts import Axis

_LOG_RATIO = 30  # of an axis's ends, above which it is drawn in logarithms


class Scatter(NamedTuple):
    name: str
    ticks: list[tuple[str, str]]  # each one's place in pixels, and its text
    places: list[str]  # of the trials


def scatters(trials: Sequence[Trial], start: float, end: float) -> Iterator[Scatter]:
    """Places the trials along each axis that they differ in."""
    for name in trials[0].params:
        values = [trial.params[name] for trial in trials]
        if len(set(map(shown, values))) == 1:
            continue
        if (
            any(isinstance(v, bool) or not isinstance(v, int | float) for v in values)
            or len(set(values)) < 5
        ):
            is_numeric = all(isinstance(value, int | float) for value in values)
            texts = list(
                {shown(value): 0 for value in sorted(values, key=float if is_numeric else shown)}
            )
            axis = Axis(-0.5, len(texts) - 0.5, start, end)
            ticks = [(axis(place), text[:12]) for place, text in enumerate(texts)]
            yield Scatter(
                name,
                ticks[:: math.ceil(len(ticks) / 5)],
                [axis(texts.index(shown(v))) for v in values],
            )
        elif min(values) > 0 and max(values) > min(values) * _LOG_RATIO:
            axis = Axis.over(map(math.log10, values), start, end)
            powers = range(math.ceil(axis.low), math.floor(axis.high) + 1)
            yield Scatter(
                name,
                [(axis(p), f"{10.0**p:g}") for p in powers],
                [axis(math.log10(v)) for v in values],
            )
        else:
            axis = Axis.over(values, start, end)
            yield Scatter(
                name, [(axis(t), number(t)) for t in axis.ticks()[::2]], list(map(axis, values))
            )
