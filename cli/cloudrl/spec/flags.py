"""Spells parameters on a script's command line, as flags or in placeholders such as {seed}."""

import csv
import io
import json
import re
from decimal import Decimal

from cloudrl.core.errors import Refused
from cloudrl.spec import hydra
from cloudrl.spec.types import FlagStyle
from cloudrl.spec.values import Value

# argparse knows a negative number only as -1 or -0.5.
_LIKE_A_FLAG = re.compile(r"-(?!(\d+|\d*\.\d+)\Z).+", re.ASCII | re.DOTALL)
# HfArgumentParser takes a value after every boolean flag, except the `--no_k` that it adds itself.
_NEGATED = re.compile(r"--no[_-]")

ALL_PARAMS = "{params-json}"

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def spell(key: str, value: Value, style: FlagStyle) -> list[str]:
    content = value.content
    if style == "hydra":
        return hydra.overrides(key, value)
    if content is None:
        return []
    if isinstance(content, dict) and style in ("tyro", "equals"):
        nested = (spell(f"{key}.{name}", item, style) for name, item in content.items())
        return [word for words in nested for word in words]

    flag = as_flag(key)
    if style == "equals":
        return [f"{flag}={_for_absl(key, value)}"]
    if isinstance(content, bool):
        if style == "value" or (style == "hf" and not (content and _NEGATED.match(flag))):
            return [flag, str(content)]
        if content:
            return [flag]
        section, dot, name = flag.lstrip("-").rpartition(".")  # as in `--optim.no-anneal`
        return [f"--{section}{dot}no-{name}"] if style == "tyro" else []
    if isinstance(content, list) and style in ("argparse", "tyro"):
        if len(content) == 1:
            return _with_value(flag, content[0].text)
        return [flag, *(_list_item(key, item) for item in content)]
    return _with_value(flag, value.text)


def with_bare_flags(words: list[str]) -> list[str]:
    """Spells each `--k True` as `--k`, so that the two notations compare as equal."""
    pairs = zip(["", *words], words, strict=False)
    return [word for flag, word in pairs if not (word.lower() == "true" and is_like_a_flag(flag))]


def as_flag(key: str) -> str:
    return key if key.startswith("-") else f"--{key}"


def is_like_a_flag(text: str) -> bool:
    """Tells whether argparse may take this word for a flag."""
    return bool(_LIKE_A_FLAG.fullmatch(text))


def _with_value(flag: str, text: str) -> list[str]:
    """Spells a flag and its value as two words, or one if the value would be taken for a flag."""
    if not is_like_a_flag(text):
        return [flag, text]
    return [f"{flag}{text}" if re.fullmatch(r"-\w", flag) else f"{flag}={text}"]


def _standing_alone(value: Value) -> str:
    """Spells a number so that argparse takes it for a value. Anything else stays as typed."""
    if not is_like_a_flag(value.text):
        return value.text
    if isinstance(value.content, int | float):
        return f"{Decimal(repr(value.content)):f}"
    if value.bare and value.text.lower() in ("-inf", "-infinity"):
        return f" {value.text}"  # float() ignores the space
    return value.text


def _list_item(key: str, item: Value) -> str:
    text = _standing_alone(item)
    if is_like_a_flag(text):
        raise Refused(
            f"The script would take '{text}', in the list '{key}', for a flag. If it is one, write "
            "the list in the command. If not, pass it as one text, and split that in the script."
        )
    return text


def _for_absl(key: str, value: Value) -> str:
    """Spells a value for absl, where a list is CSV, or a tuple in an ml_collections config."""
    content = value.content
    if isinstance(content, bool):
        return json.dumps(content)
    if not isinstance(content, list):
        return value.text
    if "." in key:
        return _python_literal(value)
    line = io.StringIO()
    csv.writer(line).writerow(item.text for item in content)
    return line.getvalue().removesuffix("\r\n")


def _python_literal(value: Value) -> str:
    content = value.content
    if isinstance(content, list):
        items = ",".join(map(_python_literal, content))
        return f"({items},)" if len(content) == 1 else f"({items})"
    if isinstance(content, int | float) and not isinstance(content, bool):
        return value.text if re.search("[.eE]", value.text) else str(content)
    return repr(value.plain)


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
            command[-1:] = _with_value(before, value.text)
        else:
            command.append(_standing_alone(value))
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
