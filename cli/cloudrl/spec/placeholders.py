"""Fills the {KEY}, {seed}, {output} and {params-json} of a command."""

import json
import re

from cloudrl.spec import hydra
from cloudrl.spec.flags import is_like_a_flag, standing_alone, with_value
from cloudrl.spec.types import FlagStyle
from cloudrl.spec.values import Value

ALL_PARAMS = "{params-json}"

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def fill_command(
    words: list[str], values: dict[str, Value], style: FlagStyle = "value"
) -> tuple[list[str | list[str]], set[str]]:
    """Fills a command's placeholders, and tells which values had one."""
    command: list[str | list[str]] = []
    for before, word, after in zip(["", *words], words, [*words[1:], "--"], strict=False):
        whole = PLACEHOLDER.fullmatch(word)
        if not (whole and whole[1] in values):
            is_override = style == "hydra" and hydra.OVERRIDE.match(word)
            command.append(_fill_override(word, values) if is_override else _fill(word, values))
            continue
        value = values[whole[1]]
        if value.content is None:
            continue
        # After a flag that is not the key's own, a placeholder may give a flag.
        is_own = before.replace("_", "-").lstrip("-") == whole[1].replace("_", "-")
        if is_like_a_flag(value.text) and is_own and before[:1] == after[:1] == "-":
            command[-1:] = with_value(before, value.text)
        else:
            command.append(standing_alone(value))
    return command, {name for word in words for name in PLACEHOLDER.findall(word)} & set(values)


def takes_all_params(words: list[str]) -> bool:
    return any(ALL_PARAMS in word for word in words)


def all_params(values: dict[str, Value]) -> dict[str, Value]:
    """Gives the value of {params-json}, which is one object."""
    text = json.dumps({key: value.as_json for key, value in values.items()}, ensure_ascii=False)
    return {ALL_PARAMS.strip("{}"): Value(text, text)}


def _fill(word: str, values: dict[str, Value]) -> str | list[str]:
    around_output = [""]
    # Splitting gives text and names by turns, so a value is never searched for braces.
    for index, piece in enumerate(PLACEHOLDER.split(word)):
        if index % 2 == 0:
            around_output[-1] += piece
        elif piece in values:
            around_output[-1] += "" if values[piece].content is None else values[piece].text
        elif piece == "output":
            around_output.append("")
        else:
            around_output[-1] += f"{{{piece}}}"
    return around_output if len(around_output) > 1 else around_output[0]


def _fill_override(word: str, values: dict[str, Value]) -> str | list[str]:
    """Fills a Hydra override: `k={a}`, `k=[{a},{b}]` or `k=runs/{a}`."""
    key, _, template = word.partition("=")
    used = {name: values[name] for name in PLACEHOLDER.findall(template) if name in values}
    outline = PLACEHOLDER.sub("x", template)
    nested = outline.startswith(("[", "{"))
    if (nested or PLACEHOLDER.fullmatch(template)) and not set(template) & set("'\""):
        elements = {name: hydra.element(value, nested) for name, value in used.items()}
        return _fill(word, {name: Value(text, text) for name, text in elements.items()})
    filled = _fill(template, values)
    is_plain = not hydra.needs_quotes(outline)
    if used and is_plain and isinstance(filled, str) and hydra.needs_quotes(filled):
        return f"{key}={hydra.quoted(filled)}"
    if is_plain and isinstance(filled, list) and hydra.needs_quotes("x".join(filled)):
        return hydra.with_quoted_output([_fill(word, values)])[0]
    return _fill(word, values)
