"""How one parameter is spelled on a script's command line."""

import json

from cloudrl.experiment.spec import FlagStyle
from cloudrl.experiment.values import Value


def spell(key: str, value: Value, style: FlagStyle) -> list[str]:
    content = value.content
    if content is None:
        return []
    if isinstance(content, dict) and style in ("tyro", "hydra"):
        nested = (spell(f"{key}.{name}", item, style) for name, item in content.items())
        return [word for words in nested for word in words]
    if style == "hydra":
        return [f"{key}={_for_hydra(value)}"]

    flag = key if key.startswith("-") else f"--{key}"
    if isinstance(content, bool):
        if style == "value" or (style == "hf" and not content):
            return [flag, str(content)]
        if content:
            return [flag]
        return [_negated(flag)] if style == "tyro" else []
    if isinstance(content, list) and style in ("argparse", "tyro"):
        return [flag, *(item.text for item in content)]
    return [flag, value.text]


def _negated(flag: str) -> str:
    """tyro negates the last part of a dotted name: `--optim.no-anneal`."""
    section, dot, name = flag.lstrip("-").rpartition(".")
    return f"--{section}{dot}no-{name}"


def _for_hydra(value: Value, in_list: bool = False) -> str:
    content = value.content
    if isinstance(content, bool | None):
        return json.dumps(content)
    if isinstance(content, list):
        return f"[{','.join(_for_hydra(item, in_list=True) for item in content)}]"
    if in_list and isinstance(content, str) and set(content) & set(",[]{}= "):
        return json.dumps(content, ensure_ascii=False)
    return value.text
