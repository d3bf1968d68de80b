"""Places a search's trials on an axis for each parameter."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
    """Yields a chart for each parameter that the trials differ in."""
    for name in trials[0].params:
        values = [trial.params[name] for trial in trials]
        if len(set(map(shown, values))) > 1:
            axis, ticks, places = _scale(values, start, end)
            yield Scatter(name, [(axis(at), text) for at, text in ticks], list(map(axis, places)))


def _scale(
    values: list[Any], start: float, end: float
) -> tuple[Axis, list[tuple[float, str]], list[float]]:
    """Returns an axis for a parameter, its ticks, and where on it each value lies."""
    is_numeric = all(isinstance(value, int | float) for value in values)
    if not is_numeric or any(isinstance(v, bool) for v in values) or len(set(values)) < 5:
        texts = list({shown(v): 0 for v in sorted(values, key=float if is_numeric else shown)})
        ticks = [(float(place), text[:12]) for place, text in enumerate(texts)]
        axis = Axis(-0.5, len(texts) - 0.5, start, end)
        return axis, ticks[:: math.ceil(len(ticks) / 5)], [texts.index(shown(v)) for v in values]
    if min(values) > 0 and max(values) > min(values) * _LOG_RATIO:
        axis = Axis.over(places := list(map(math.log10, values)), start, end)
        powers = range(math.ceil(axis.low), math.floor(axis.high) + 1)
        return axis, [(power, f"{10.0**power:g}") for power in powers], places
    axis = Axis.over(values, start, end)
    return axis, [(tick, number(tick)) for tick in axis.ticks()[::2]], values
