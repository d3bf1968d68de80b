"""Parameter values. A script gets one as it was typed; runs are told apart by what it means."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WORDS = {
    spelling: meaning
    for word, meaning in {"true": True, "false": False, "null": None, "~": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_LARGEST_EXACT = 2**53


@dataclass(frozen=True)
class Value:
    text: str
    content: "bool | int | float | str | list[Value] | dict[str, Value] | None"
    line: int | None = field(default=None, compare=False)
    bare: bool = field(default=False, compare=False)  # text that was typed without quotes

    @property
    def meaning(self) -> Any:
        """The value as plain JSON data."""
        if isinstance(self.content, list):
            return [item.meaning for item in self.content]
        if isinstance(self.content, dict):
            return {key: item.meaning for key, item in self.content.items()}
        return self.content

    @property
    def as_typed(self) -> Any:
        """The value as plain data whose scalars are all text, or None."""
        if isinstance(self.content, list):
            return [item.as_typed for item in self.content]
        if isinstance(self.content, dict):
            return {key: item.as_typed for key, item in self.content.items()}
        return None if self.content is None else self.text


def scalar(text: str, line: int | None = None) -> Value:
    """Read unquoted text as YAML 1.2 does: `010` is ten, and `no` is a word."""
    if text in _WORDS:
        return Value(text, _WORDS[text], line)
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        is_whole = text.lstrip("+-").replace("_", "").isdigit()
        return Value(text, int(text) if is_whole else plain_number(float(text)), line)
    return Value(text, text, line, bare=True)


def plain_number(number: float) -> float:
    """Turn a whole float into an int, so that `1.0`, `1e0` and `1` hash alike."""
    return int(number) if number.is_integer() and abs(number) < _LARGEST_EXACT else number


def collection(content: list[Value] | dict[str, Value], line: int | None = None) -> Value:
    """Spell as JSON a list or mapping that was not typed on one line."""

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
    if isinstance(value, str | os.PathLike):
        return Value(str(value), str(value))
    if isinstance(value, bool | int | float | None):
        return scalar("null" if value is None else repr(value))
    if isinstance(value, Mapping):
        return collection({str(key): from_python(item) for key, item in value.items()})
    if isinstance(value, list | tuple | range):
        return collection([from_python(item) for item in value])
    raise ValueError(f"a {type(value).__name__} cannot go on a command line; pass text or numbers")
