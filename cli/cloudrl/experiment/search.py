"""Axes that are drawn at random, the same way on every machine and in every version."""

import hashlib
import json
import math
import re
from dataclasses import dataclass

from cloudrl.experiment.values import Value, scalar

KINDS = ("uniform", "loguniform", "choice")
CALL = re.compile(rf"({'|'.join(KINDS)})\((.*)\)", re.DOTALL)

_REDRAWS = 1000


@dataclass(frozen=True)
class Distribution:
    kind: str
    values: list[Value]

    def __post_init__(self) -> None:
        if self.kind == "choice":
            if not self.values:
                raise ValueError("choice needs at least one value")
            return
        bounds = [value.content for value in self.values]
        numbers = [each for each in bounds if isinstance(each, int | float)]
        if not len(bounds) == len(numbers) == 2 or numbers[0] >= numbers[1]:
            raise ValueError(f"{self.kind} takes a lower and a higher number")
        if self.kind == "loguniform" and numbers[0] <= 0:
            raise ValueError("loguniform needs bounds above zero")

    def at(self, quantile: float) -> Value:
        if self.kind == "choice":
            return self.values[int(quantile * len(self.values))]
        low, high = (float(value.meaning) for value in self.values)
        if self.kind == "uniform":
            drawn, step = low + quantile * (high - low), high - low
        else:
            drawn = low * (high / low) ** quantile
            step = min(drawn, high - low)
        # Rounded, to be readable and to hide the last bits in which machines differ.
        rounded = round(drawn, 3 - math.floor(math.log10(step)))
        return scalar(repr(min(max(rounded, low), high)))


def draw(axes: dict[str, Distribution], count: int) -> list[dict[str, Value]]:
    """Draw distinct samples until the choices run out. A larger count keeps the first ones."""
    samples: dict[str, dict[str, Value]] = {}
    for index in range(count):
        for attempt in range(_REDRAWS):
            sample = {key: axis.at(_quantile(key, index, attempt)) for key, axis in axes.items()}
            meaning = json.dumps([value.meaning for value in sample.values()])
            if samples.setdefault(meaning, sample) is sample:
                break
        else:
            break
    return list(samples.values())


def _quantile(key: str, index: int, attempt: int) -> float:
    digest = hashlib.sha256(f"{key}/{index}/{attempt}".encode()).digest()
    return int.from_bytes(digest[:6], "big") / 2**48
