"""Parses the KEY=VALUE arguments of the command line."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from cloudrl.core.errors import Refused
from cloudrl.spec.values import Value, scalar
from cloudrl.spec.yaml_file import parse_yaml

_QUOTED = r"""(?<!\w)(?:"[^"]*"|'[^']*')"""  # the apostrophe of "it's" opens nothing
_TOKEN = re.compile(rf"{_QUOTED}|[][(){{}},]")


def assignments(
    flag: str, arguments: Iterable[str], parse: Callable[[str], Any] = str
) -> dict[str, Any]:
    """Reads the values of a repeated flag into a mapping."""
    pairs: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not key or not equals:
            raise Refused(f"{flag} takes KEY=VALUE, and got '{argument}'.")
        if key in pairs:
            raise Refused(f"{flag} is given twice for '{key}'. Give each key once.")
        pairs[key] = parse(text)
    return pairs


def split_values(text: str) -> list[Value]:
    """Splits text into values at each comma that is outside brackets and quotes."""
    pieces, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth = max(0, depth - 1)
        elif token[0] == "," and depth == 0:
            pieces.append(text[start : token.start()])
            start = token.end()
    pieces = [piece.strip() for piece in (*pieces, text[start:])] if pieces else [text]
    if text and "" in pieces:
        raise Refused(f"'{text}' has a stray comma. Remove it, or write \"\" for empty text.")
    return [Value(p[1:-1], p[1:-1]) if re.fullmatch(_QUOTED, p) else one_value(p) for p in pieces]


def one_value(text: str) -> Value:
    if text.startswith("[") and text.endswith("]"):
        try:
            return Value(text, parse_yaml(text, "the value").content)
        except Refused:  # brackets, but no list: a regular expression, say
            return Value(text, text, bare=True)
    return scalar(text)
