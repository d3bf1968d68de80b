"""Spells values in the grammar of Hydra's overrides."""

import json
import re

from cloudrl.core.errors import Refused
from cloudrl.spec.values import Value, scalar

OVERRIDE = re.compile(r"[+~]*[\w$][\w.@/$-]*=", re.ASCII)  # its start

# A backslash escapes what follows it only if that is one of Hydra's own characters.
_UNQUOTED = re.compile(r"([\w/+.$%*@?|: -]|\\(?![\\: ])|\$\{[^}]+\})*", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?(inf|nan)", re.IGNORECASE)
_KEYWORD = re.compile(rf"true|false|null|{_NOT_FINITE.pattern}", re.IGNORECASE)
# What a user who knows Hydra types for a quoted text, a mapping or a list of interpolations.
_HAND_WRITTEN = re.compile(r"""'[^']*'|"[^"]*"|\{(.+:.+)?\}|\[.*\$\{.*\]""")
_KEY = re.compile(r"[A-Za-z_$][\w$.-]*|0|[1-9]\d*", re.ASCII)


def overrides(key: str, value: Value) -> list[str]:
    """Spells a parameter as an override, or a mapping as one for each value if its keys allow."""
    content = value.content
    if isinstance(content, dict) and content and all(map(_KEY.fullmatch, content)):
        return [word for name, item in content.items() for word in overrides(f"{key}.{name}", item)]
    return [f"{key}={element(value)}"]


def element(value: Value, nested: bool = False) -> str:
    """Spells a value so that Hydra reads the same one, and as it was typed where that does."""
    content = value.content
    if isinstance(content, bool | None):
        return json.dumps(content)
    if isinstance(content, list):
        return f"[{','.join(element(item, nested=True) for item in content)}]"
    if isinstance(content, dict):
        pairs = (f"{_key(name)}: {element(item, nested=True)}" for name, item in content.items())
        return f"{{{', '.join(pairs)}}}"
    if not isinstance(content, str):
        return value.text
    if value.bare and (_NOT_FINITE.fullmatch(content) or _HAND_WRITTEN.fullmatch(content)):
        return content
    is_other_type = _KEYWORD.fullmatch(content) or scalar(content).content != content
    is_ambiguous = nested and (not content or set(content) & set(" {\\"))
    return quoted(content) if is_other_type or is_ambiguous or needs_quotes(content) else content


def needs_quotes(text: str) -> bool:
    return text != text.strip() or not _UNQUOTED.fullmatch(text)


def quoted(text: str) -> str:
    """Quotes text for Hydra, which doubles backslashes only before a quote, the closing one too."""
    doubled = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text)
    return '"' + doubled.replace('"', '\\"') + '"'


def with_quoted_output(command: list[str | list[str]]) -> list[str | list[str]]:
    """Quotes the overrides that hold {output}, for a store whose path Hydra could not read."""

    def with_quotes(parts: list[str]) -> list[str]:
        start = OVERRIDE.match(parts[0])
        if not start or parts[0].startswith(("'", '"', "[", "{"), start.end()):
            return parts
        return [f'{start[0]}"{parts[0][start.end() :]}', *parts[1:-1], f'{parts[-1]}"']

    return [word if isinstance(word, str) else with_quotes(word) for word in command]


def _key(name: str) -> str:
    if not re.fullmatch(r"[\w/+.$%*@?|\\()[\]{}:=, -]+", name, re.ASCII):
        raise Refused(f"Hydra cannot read the key '{name}' on a command line. Put it in a config.")
    return re.sub(r"[\\()[\]{}:=, ]", r"\\\g<0>", name)
