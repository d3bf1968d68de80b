"""Selects runs by an id's start, a variant's name, or values such as `lr=0.01,seed=3`.

The command line and the live page both read selectors here. Only the page knows more of a run than
its parameters, and only it compares, since what `rm` takes should not depend on the moment.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from cloudrl.core.errors import Refused, did_you_mean, first_few
from cloudrl.core.stop_rule import COMPARISONS
from cloudrl.spec.assignments import split_values
from cloudrl.spec.labels import SHORT_ID, VARIANT, Labelled, label, meant, shown, varying
from cloudrl.spec.values import NUMBER, scalar

SIGN = re.compile(r"[<>]=?|=")

_MOST_KEYS = 20
_MOST_VALUES = 8

AnyRun = TypeVar("AnyRun", bound=Labelled)
Facts = Mapping[str, Any]  # what a selector can ask about one run


class NoMatch(Refused):
    """A selector makes sense, but fits no run."""


class Condition(NamedTuple):
    key: str
    sign: str
    text: str

    def __str__(self) -> str:
        return "".join(self)


def select(runs: Sequence[AnyRun], names: Sequence[str]) -> list[AnyRun]:
    """Selects the runs that any of these names fits, or all if there is no name."""
    chosen: dict[str, AnyRun] = {}
    selector = Selector(runs, [{**run.params, "seed": run.seed} for run in runs if names])
    for name in names:
        found = [runs[place] for place in selector.places(name)]
        if len(found) > 1 and "=" not in name and found[0].variant != name:
            raise Refused(f"{len(found)} run ids start with '{name}'. Give more of the id.")
        chosen |= {run.id: run for run in found}
    return list(chosen.values()) if names else list(runs)


def as_number(value: Any) -> float | None:
    """Returns the amount that a value stands for, which may be text such as `3.10`."""
    if isinstance(value, str) and NUMBER.fullmatch(value):
        value = scalar(value).content
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


class Selector:
    """Finds the places of the runs that a selector fits, or raises Refused to say why none does."""

    def __init__(
        self, runs: Sequence[Labelled], facts: Sequence[Facts], compares: bool = False
    ) -> None:
        self._runs, self._facts, self._compares = runs, facts, compares
        self._keys = dict.fromkeys(key for each in facts for key in each)

    def places(self, name: str) -> list[int]:
        runs = self._runs
        if not runs:
            raise NoMatch(f"No run matches '{name}', as there are none yet.")
        if named := [place for place, run in enumerate(runs) if run.variant == name]:
            return named
        if SIGN.search(name):
            return self._by_values(name)
        if found := [place for place, run in enumerate(runs) if name and run.id.startswith(name)]:
            return found
        example = f"{runs[0].id[:SHORT_ID]} or {label(runs[0], varying(runs))}"
        raise NoMatch(f"No run matches '{name}'. Name one like {example}.")

    def _by_values(self, name: str) -> list[int]:
        pool, rest = self._of_variant(name)
        problem = f"No run matches '{name}'"
        conditions = [self._read(each.text, problem) for each in split_values(rest) if rest]
        fitting = {each: self._fitting(each, pool, problem) for each in conditions}
        if found := set(pool).intersection(*fitting.values()):
            return sorted(found)
        counts = ", ".join(f"{each} fits {len(own):,}" for each, own in fitting.items())
        raise NoMatch(f"{problem}: {counts}, but none has them all.")

    def _of_variant(self, name: str) -> tuple[Sequence[int], str]:
        """Takes `variant=NAME` out of a selector first, as such a name may hold commas."""
        for variant in sorted(self._variants(), key=len, reverse=True):
            pattern = rf"(^|,){VARIANT}={re.escape(variant)}(?=,[^,=\s]+[=<>]|$)"
            rest, count = re.subn(pattern, "", name)
            if count:
                pool = [place for place, run in enumerate(self._runs) if run.variant == variant]
                return pool, rest.lstrip(",")
        return range(len(self._runs)), name

    def _variants(self) -> list[str]:
        return list(dict.fromkeys(run.variant for run in self._runs if run.variant))

    def _read(self, text: str, problem: str) -> Condition:
        condition = Condition(*text.partition("="))
        if condition.key not in self._keys and (sign := SIGN.search(text)):
            condition = Condition(text[: sign.start()], sign[0], text[sign.end() :])
        key = condition.key
        if not (key and condition.sign):
            hint = "For either of two values, write both, as in seed=1 seed=2."
            raise Refused(f"{problem}: '{text}' is no KEY=VALUE. {hint}")
        if condition.sign != "=" and not self._compares:
            raise Refused(f"{problem}: a command takes KEY=VALUE, and only the live page compares.")
        if key == VARIANT and key not in self._keys and (variants := self._variants()):
            raise NoMatch(f"{problem}. The variants are {first_few(variants, _MOST_VALUES)}.")
        if key not in self._keys:
            keys = self._telling_keys()
            hint = f"{_guess(key, keys)} The keys are {first_few(keys, _MOST_KEYS)}."
            raise Refused(f"{problem}: there is no key '{key}'.{hint}")
        if condition.sign != "=" and as_number(condition.text) is None:
            raise Refused(f"{problem}: {condition.sign} takes a number, as in {key}>0.5.")
        return condition

    def _telling_keys(self) -> list[str]:
        """Lists the keys that have a value, with those first that tell runs apart."""
        facts = self._facts
        keys = [key for key in self._keys if any(it.get(key) is not None for it in facts)]
        keys.sort(key=lambda key: all(it.get(key) == facts[0].get(key) for it in facts))
        return list(dict.fromkeys([VARIANT, *keys])) if self._variants() else keys

    def _fitting(self, condition: Condition, pool: Sequence[int], problem: str) -> set[int]:
        key, sign, text = condition
        values = {place: self._facts[place][key] for place in pool if key in self._facts[place]}
        if sign == "=":
            texts = {place: shown(value) for place, value in values.items()}
            wanted = meant(text, set(texts.values()))
            found = {place for place, own in texts.items() if own == wanted}
        else:
            compare, limit = COMPARISONS[sign], as_number(text) or 0
            numbers = ((place, as_number(value)) for place, value in values.items())
            found = {place for place, own in numbers if own is not None and compare(own, limit)}
        if not found:
            raise NoMatch(f"{problem}. {_described(key, list(values.values()))}")
        return found


def _guess(key: str, keys: Sequence[str]) -> str:
    """Suggests the key that has these initials, as `learning-rate` has `lr`, or else a near one."""
    initials = {"".join(re.findall(r"(?<![a-z\d])[a-z]", it.lower())): it for it in reversed(keys)}
    return did_you_mean(initials.get(key, key), keys)


def _described(key: str, values: list[Any]) -> str:
    """Says what values a key has, or for many numbers their range."""
    known = {shown(value)[:40]: as_number(value) for value in values if value is not None}
    numbers = {text: own for text, own in known.items() if own is not None}
    texts = [*sorted(numbers, key=numbers.__getitem__), *(t for t in known if t not in numbers)]
    if len(numbers) == len(texts) > _MOST_VALUES:
        return f"The values of {key} are from {texts[0]} to {texts[-1]}."
    if not texts:
        return f"None has a value for {key}."
    return f"The values of {key} are {first_few(texts, _MOST_VALUES)}."
