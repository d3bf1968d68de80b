"""Draws the values of random axes, the same way on every machine and in every version."""

import bisect
import difflib
import hashlib
import itertools
import json
import math
import re
from dataclasses import dataclass
from statistics import NormalDist

from cloudrl.spec.values import Value, scalar

KINDS = ("uniform", "loguniform", "int", "logint", "choice")
CALL = re.compile(rf"({'|'.join(KINDS)})\((.*)\)", re.DOTALL)

_SHAPES = ("normal", "lognormal", "beta")  # for sweep files; their values are no bounds
_REDRAWS = 1000
# The start of `tune.log_uniform(`, `uniform [` or `{"uniform": [`.
_CALLED = re.compile(r"""[{"' ]*(?:\w+\.)*([A-Za-z][\w -]*?)["': ]*[(\[]""")
_NEAR = 0.8


@dataclass(frozen=True)
class Distribution:
    kind: str
    values: list[Value]
    step: float | None = None  # draws are rounded to a multiple of it
    weights: list[float] | None = None  # of the choices

    def __post_init__(self) -> None:
        if self.kind == "choice":
            if not self.values:
                raise ValueError("choice needs at least one value")
            if self.weights and (len(self.weights) != len(self.values) or not sum(self.weights)):
                raise ValueError("each value needs a probability")
            return
        bounds = [value.content for value in self.values]
        numbers = [each for each in bounds if isinstance(each, int | float)]
        if self.kind in _SHAPES and len(numbers) == 2:
            return
        if not len(bounds) == len(numbers) == 2 or numbers[0] >= numbers[1]:
            raise ValueError(f"{self.kind} takes a lower and a higher number")
        if self.kind.startswith("log") and numbers[0] <= 0:
            raise ValueError(f"{self.kind} needs bounds above zero")
        if self.kind.endswith("int") and not all(isinstance(each, int) for each in numbers):
            raise ValueError(f"{self.kind} takes whole numbers")

    def at(self, quantile: float) -> Value:
        if self.kind == "choice" and self.weights:
            ends = list(itertools.accumulate(self.weights))
            return self.values[bisect.bisect_right(ends, quantile * ends[-1])]
        if self.kind == "choice":
            return self.values[int(quantile * len(self.values))]
        low, high = (float(value.plain) for value in self.values)
        is_whole = self.kind.endswith("int")
        top = high + 1 if is_whole else high  # a whole number stands for those up to the next
        if self.kind in _SHAPES:
            drawn = _shaped(self.kind, low, high, quantile)
            scale, low, high = abs(drawn) or 1, -math.inf, math.inf
        elif self.kind.startswith("log"):
            drawn = low * (top / low) ** quantile
            scale = min(drawn, high - low)
        else:
            drawn, scale = low + quantile * (top - low), high - low
        if is_whole:
            return scalar(str(int(min(math.floor(drawn), high))))
        if self.step:
            return scalar(repr(round(round(drawn / self.step) * self.step, 12)))
        # Rounded, to be readable and to hide the last bits in which machines differ.
        rounded = round(drawn, 3 - math.floor(math.log10(scale)))
        return scalar(repr(min(max(rounded, low), high)))


def check_not_misspelt(axis: list[Value], is_listed: bool) -> None:
    """Refuses text that is meant as a distribution. In a list, quotes say that it is not."""
    is_among_numbers = any(type(value.content) in (int, float) for value in axis)
    for value in axis:
        is_quoted = is_listed and isinstance(value.content, str) and not value.bare
        if is_quoted or not (call := _CALLED.match(value.text)):
            continue
        name = re.sub(r"[\W_]", "", call[1]).lower()
        near = difflib.get_close_matches(name, KINDS, n=1, cutoff=_NEAR)
        is_cut = value.text.count("(") > value.text.count(")")
        # Among others, as in `zeros,uniform(0,1)`, a whole call may well be the script's own.
        if len(axis) == 1:
            is_meant = bool(near) or bool(re.match(r"[\w.]+\([^=]*,", value.text))
        else:
            is_meant = bool(near) and (is_cut or is_among_numbers)
        if is_meant:
            kind = near[0] if near else KINDS[0]
            raise ValueError(
                f"'{value.text}' is no distribution. One is a whole axis, written like {kind}(A,B) "
                f"or, in a file, {{{kind}: [A, B]}}; there are {', '.join(KINDS)}. "
                "To give the script this text, use --param or `params`, or quote it in a list"
            )


def _shaped(kind: str, first: float, second: float, quantile: float) -> float:
    if kind == "beta":
        from scipy.special import betaincinv  # type: ignore[import-untyped]

        return float(betaincinv(first, second, quantile))
    drawn = first + second * NormalDist().inv_cdf(quantile)
    return math.exp(drawn) if kind == "lognormal" else drawn


def draw(axes: dict[str, Distribution], count: int) -> list[dict[str, Value]]:
    """Draws distinct samples until the choices run out. A larger count keeps the first ones."""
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
