"""Reads YAML, as values that remember their spelling and their line or as plain data."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

from cloudrl.core.errors import Refused
from cloudrl.spec.text_file import read_text
from cloudrl.spec.values import Value, collection, scalar

log = logging.getLogger(__name__)

MOST_VALUES = 1_000_000  # with aliases expanded
DEEPEST = 50
OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}  # in YAML 1.1

_TEXT_PER_VALUE = 64  # a longer string counts as several values
_FEW_BRACKETS = 100  # libyaml slows with their depth
_LIST_IN_A_LIST = re.compile(r"-\s+(?=-\s|[&!#])")
# As in [:99] and [1:], which libyaml cannot read.
_COLON_IN_A_WORD = re.compile(r""":(?:(?<=[\s\[{,]:)(?<!["'] :)(?=\S)|(?=[,?\]}]))""")
_HIDDEN_COLON = "\ufdd0"  # which Unicode keeps for a program's own use
_FastLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: Path) -> Value:
    """Reads a file as YAML 1.2."""
    return parse_yaml(read_text(path), str(path))


def read_mapping(
    path: Path, example: str, old_booleans: bool = False, last_wins: bool = False
) -> dict[str, Value]:
    """Reads a file that must hold a mapping, of which `example` could be a line."""
    content = parse_yaml(read_text(path), str(path), old_booleans, last_wins).content
    if not isinstance(content, dict):
        raise Refused(f"{path} must hold keys and values, such as `{example}`.")
    return content


def read_yaml_1_1(path: Path) -> Any:
    """Reads a file as plain data, with YAML 1.1's booleans and numbers: `010` is eight."""
    parse_yaml(text := read_text(path), str(path))  # for its refusals
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        problem = getattr(error, "problem", error)
        raise Refused(f"{path}: {problem}. Only plain YAML values can be read.") from error


def parse_yaml(
    text: str, source: str, old_booleans: bool = False, last_wins: bool = False
) -> Value:
    """Parses YAML 1.2, and refuses text that is invalid or huge, naming its `source` and line.

    With `old_booleans`, `yes` and `off` are booleans. With `last_wins`, a repeated key gets a
    warning and its last value.
    """

    def convert(node: Any, depth: int) -> Value:
        if depth > DEEPEST:
            raise _mistake(source, node, f"nested more than {DEEPEST} deep")
        line, typed = node.start_mark.line + 1, text[node.start_mark.index : node.end_mark.index]
        if isinstance(node, yaml.ScalarNode):
            if node.style or typed.startswith("!!str"):
                return Value(node.value, node.value, line)
            if old_booleans and node.value.lower() in OLD_BOOLEANS:
                return Value(node.value, OLD_BOOLEANS[node.value.lower()], line)
            return scalar(node.value, line) if node.value else Value("", None, line)
        content = (
            [convert(item, depth + 1) for item in node.value]
            if isinstance(node, yaml.SequenceNode)
            else mapping(node, depth)
        )
        if node.flow_style and not set(typed) & set("\n&*"):
            return Value(typed, content, line)
        return collection(content, line)

    def mapping(node: Any, depth: int) -> dict[str, Value]:
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _mistake(source, key, "a key must be text; put quotes around braces")
            if key.value in own:
                if not last_wins:
                    raise _mistake(source, key, f"'{key.value}' is given twice; remove one")
                log.warning(
                    "%s, line %d: '%s' is given again, and this value is used. Remove line %d.",
                    *(source, key.start_mark.line + 1, key.value, own[key.value].line),
                )
            if key.value == "<<" and not key.style:
                for base in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    content = convert(base, depth + 1).content
                    if not isinstance(content, dict):
                        raise _mistake(source, key, "<< takes a mapping or a list of them")
                    merged = {**content, **merged}
            else:
                own[key.value] = replace(convert(item, depth + 1), line=key.start_mark.line + 1)
        return {**merged, **own}

    root = _compose(text := text.lstrip("\ufeff"), source)
    return Value("", None) if root is None else convert(root, 0)


def _compose(text: str, source: str) -> Any:
    """Returns the root node of a text, or None if it is empty."""
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise Refused(f"{source}, line {line}: remove the control character, or save it as UTF-8.")
    try:
        if _fewest_values(text) > MOST_VALUES or _count_values(text, source) > MOST_VALUES:
            raise Refused(
                f"{source} holds, or its aliases expand to, more than {MOST_VALUES:,} values. "
                "Check that it is the right file, and give data as `inputs`."
            )
        return yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        place = (error.problem_mark or error.context_mark).index
        line = text.count("\n", 0, place) + 1
        hint = " Use spaces, not tabs." if text.startswith("\t", place) else ""
        hint += " Replace its no-break spaces with plain ones." if "\xa0" in text else ""
        raise Refused(f"{source}, line {line}: not valid YAML: {error.problem}.{hint}") from error


class _Loader(_FastLoader, yaml.composer.Composer):  # type: ignore[misc]
    """PyYAML's safe loader, taught what YAML 1.2 added: reused anchors, `[:99]` and `1e-5`."""

    get_single_node = yaml.composer.Composer.get_single_node  # the one in C cannot be changed

    def __init__(self, text: str) -> None:
        super().__init__(_COLON_IN_A_WORD.sub(_HIDDEN_COLON, text))
        self.anchors: dict[str, Any] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        if isinstance(event, yaml.ScalarEvent):
            event.value = event.value.replace(_HIDDEN_COLON, ":")
        return super().compose_node(parent, index)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)  # stays text
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+$", re.ASCII), None
)


def _count_values(text: str, source: str) -> int:
    """Counts values up to just past the limit, with aliases expanded and without building any."""
    sizes: dict[str | None, int] = {}  # by anchor
    above: list[tuple[str | None, int, bool]] = []  # each open collection's anchor, start and place
    total, in_mapping, is_key = 0, False, False
    for event in iter(_Loader(text).get_event, None):
        if (kind := type(event)) is yaml.ScalarEvent:
            size = sizes[event.anchor] = 1 + len(event.value) // _TEXT_PER_VALUE
        elif kind is yaml.AliasEvent:
            size = sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(above) > DEEPEST:
                raise _mistake(source, event, f"nested more than {DEEPEST} deep")
            above.append((event.anchor, total, in_mapping))
            total, sizes[event.anchor] = total + 1, 0
            in_mapping = is_key = kind is yaml.MappingStartEvent
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, in_mapping = above.pop()
            size, sizes[anchor], is_key = 0, total - start, False
        else:
            continue
        total += 0 if is_key else size
        is_key = in_mapping and not is_key
        if total > MOST_VALUES:
            break
    return total


def _fewest_values(text: str) -> int:
    """Gives a lower bound for a long, flat text, five times as fast since it never leaves C."""
    brackets = text.count("[") + text.count("{")
    if len(text) < MOST_VALUES or brackets > _FEW_BRACKETS or not yaml.__with_libyaml__:
        return 0
    # Other events frame the document, end a collection, or are a key with the two that it may end.
    keys, inner_lists = text.count(":") + text.count("?"), len(_LIST_IN_A_LIST.findall(text))
    return int(_Loader(text).raw_parse()) - 5 - brackets - inner_lists - 3 * keys


def _mistake(source: str, node: Any, problem: str) -> Refused:
    return Refused(f"{source}, line {node.start_mark.line + 1}: {problem}.")
