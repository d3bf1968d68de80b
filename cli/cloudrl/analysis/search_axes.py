"""Describes the axes of a search as they were declared, and places values on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cloudrl.spec.labels import shown
from cloudrl.spec.search import Distribution
from cloudrl.spec.values import Value

_UNBOUNDED = ("normal", "lognormal", "beta")  # whose two numbers are a shape


@dataclass(frozen=True)
class SearchAxis:
    name: str
    written: str  # as a user writes it
    choices: tuple[str, ...] = ()  # if it has none, it is a range of numbers
    bounds: tuple[float, ...] = ()
    is_log: bool = False
    is_whole: bool = False

    @classmethod
    def declared(cls, name: str, axis: Distribution | list[Value]) -> "SearchAxis":
        axis = Distribution("choice", axis) if isinstance(axis, list) else axis
        kind, texts = axis.kind, ", ".join(value.text for value in axis.values)
        if kind == "choice":
            choices = dict.fromkeys(shown(value.meaning) for value in axis.values)
            return cls(name, f"{{{texts}}}", tuple(choices))
        bounds = () if kind in _UNBOUNDED else tuple(float(value.plain) for value in axis.values)
        return cls(name, f"{kind}({texts})", (), bounds, kind.startswith("log"), "int" in kind)

    def ends(self, values: Sequence[Any]) -> tuple[float, float]:
        """Returns the range of a numeric axis. Rounding to a step may put a value past a bound."""
        numbers = [n for n in (*self.bounds, *map(float, values)) if n > 0 or not self.is_log]
        return min(numbers, default=1), max(numbers, default=1)

    def places(self, values: Sequence[Any]) -> list[float]:
        """Returns the index of each choice, or how far along the range each number is."""
        if self.choices:
            return [self.choices.index(shown(value)) for value in values]
        scaled = math.log if self.is_log else float
        low, high = self.ends(values)
        span = scaled(high) - scaled(low) or 1
        return [(scaled(max(float(value), low)) - scaled(low)) / span for value in values]
