"""Parameter values. A script gets one as it was typed; runs are told apart by what it means."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
# How people write an amount: 12, 12_000, 0.5, 12.0 or 1.50e-3, but not 012, 1_2, 0.50 or 1234e56.
_AMOUNT = re.compile(
    r"-?(0|[1-9]\d*|[1-9]\d{0,2}(_\d{3})+)?(\.(0|\d*[1-9]))?"
    r"|-?([1-9]\d{0,2}(\.\d*)?|0?\.\d+)[eE].*"
)
_WORDS = {
    spelling: meaning
    for word, meaning in {"true": True, "false": False, "null": None, "~": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_LARGEST_EXACT = 2**53


class Numeral(str):
    """Digits that say more than their number, such as `3.10` or `007`, and so stay as typed."""


@dataclass(frozen=True)
class Value:
    """A parameter's value, with the `text` that was typed and the `content` that it parses to."""

    text: str
    content: "bool | int | float | str | list[Value] | dict[str, Value] | None"
    line: int | None = field(default=None, compare=False)
    bare: bool = field(default=False, compare=False)  # text that was typed without quotes

    def as_data(self, convert: "Callable[[Value], Any]") -> Any:
        """Gives the value as lists and dictionaries, with each scalar as `convert` gives it."""
        if isinstance(self.content, list):
            return [item.as_data(convert) for item in self.content]
        if isinstance(self.content, dict):
            return {key: item.as_data(convert) for key, item in self.content.items()}
        return convert(self)

    @property
    def meaning(self) -> Any:
        """The value as JSON data, in which `1e-3` is 0.001, but `3.10` is no 3.1 and `1.0` no 1."""
        return self.as_data(_meaning)

    @property
    def plain(self) -> Any:
        """The value as JSON data, with every number by its value alone."""
        return as_numbers(self.meaning)

    @property
    def as_typed(self) -> Any:
        """The value as plain data whose scalars are all text, or None."""
        return self.as_data(lambda each: None if each.content is None else each.text)

    @property
    def as_json(self) -> Any:
        """The value as Python would read it: `1.0` and `1e3` are floats, and `3.10` is 3.1."""
        return self.as_data(_as_python)


def _meaning(value: Value) -> Any:
    if type(value.content) not in (int, float):
        return value.content
    if is_numeral(value.text):
        return Numeral(value.text)
    return float(value.text) if value.text.endswith(".0") else value.content


def _as_python(value: Value) -> Any:
    content = value.content
    return float(content) if type(content) is int and set(value.text) & set(".eE") else content


def scalar(text: str, line: int | None = None) -> Value:
    """Reads unquoted text as YAML 1.2 does: `010` is ten, and `no` is a word."""
    if text in _WORDS:
        return Value(text, _WORDS[text], line)
    if NUMBER.fullmatch(text) and math.isfinite(float(text)):
        is_whole = text.lstrip("+-").replace("_", "").isdigit()
        return Value(text, int(text) if is_whole else plain_number(float(text)), line)
    return Value(text, text, line, bare=True)


@lru_cache(maxsize=4096)
def is_numeral(text: str) -> bool:
    """Tells whether text reads as a number that would lose some of it: a zero, or last digits."""
    number = scalar(text).content
    if type(number) not in (int, float):
        return False
    return not _AMOUNT.fullmatch(text) or _significant(text) != _significant(repr(number))


def _significant(number: str) -> str:
    return re.sub(r"[eE].*|\D", "", number).strip("0")


def as_numbers(meaning: Any) -> Any:
    """Gives each number by its value alone: `3.10` as 3.1, and `1.0` as 1."""
    if isinstance(meaning, list):
        return list(map(as_numbers, meaning))
    if isinstance(meaning, dict):
        return {key: as_numbers(item) for key, item in meaning.items()}
    if isinstance(meaning, Numeral):
        return scalar(meaning).content
    return plain_number(meaning) if isinstance(meaning, float) else meaning


def plain_number(number: float) -> float:
    """Turns a whole float into an int, so that `1.0`, `1e0` and `1` hash alike."""
    return int(number) if number.is_integer() and abs(number) < _LARGEST_EXACT else number


def collection(content: list[Value] | dict[str, Value], line: int | None = None) -> Value:
    """Spells as JSON a list or mapping that was not typed on one line."""

    def spelled(item: Value) -> str:
        is_json = isinstance(item.content, str | bool | None)
        return json.dumps(item.content, ensure_ascii=False) if is_json else item.text

    if isinstance(content, list):
        return Value(f"[{', '.join(map(spelled, content))}]", content, line)
    pairs = (f"{spelled(Value(key, key))}: {spelled(item)}" for key, item in content.items())
    return Value(f"{{{', '.join(pairs)}}}", content, line)


def from_python(value: Any) -> Value:
    if isinstance(value, Value):
        return value
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        value = value.tolist()
    if isinstance(value, Numeral):
        return scalar(str(value))
    if isinstance(value, str | os.PathLike):
        return Value(str(value), str(value))
    if isinstance(value, bool | int | float | None):
        return scalar("null" if value is None else repr(value))
    if isinstance(value, Mapping):
        return collection({str(key): from_python(item) for key, item in value.items()})
    if isinstance(value, list | tuple | range):
        return collection([from_python(item) for item in value])
    raise ValueError(f"a {type(value).__name__} cannot go on a command line; pass text or numbers")
