"""Reads all YAML, as values that remember their spelling and their line or as plain data."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import VersionedResolver

from cloudrl.core.errors import Refused
from cloudrl.spec.text_file import read_text
from cloudrl.spec.values import Value, collection, scalar

log = logging.getLogger(__name__)

MOST_VALUES = 1_000_000  # with aliases expanded
DEEPEST = 50
_TEXT_PER_VALUE = 64  # a longer string counts as several values
_QUICK_TO_PARSE = 16_000  # characters

OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}


def read_yaml(path: Path, old_booleans: bool = False) -> Value:
    """Read a file's values. With `old_booleans`, `yes` and `off` mean what they do in YAML 1.1."""
    return parse_yaml(read_text(path), str(path), old_booleans)


def read_mapping(
    path: Path, example: str, old_booleans: bool = False, last_wins: bool = False
) -> dict[str, Value]:
    """Read a file's keys. With `last_wins`, a repeated key gets a warning and its last value."""
    yaml, text = YAML(typ="safe", pure=True), read_text(path)
    content = _parse(yaml, text, str(path), old_booleans, last_wins)[1].content
    if not isinstance(content, dict):
        raise Refused(f"{path} must hold keys and values, such as `{example}`.")
    return content


def parse_yaml(text: str, source: str, old_booleans: bool = False) -> Value:
    return _parse(YAML(typ="safe", pure=True), text, source, old_booleans)[1]


def read_yaml_1_1(path: Path) -> Any:
    """Read a file as plain data, with YAML 1.1's booleans and numbers: `010` is eight."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Constructor = _Always11, _LikePyYaml
    node, _ = _parse(yaml, read_text(path), str(path))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ruamel")  # of 1e-5, which lacks 1.1's dot
            return node and yaml.constructor.construct_document(node)
    except (YAMLError, ValueError) as error:
        problem = getattr(error, "problem", error)
        raise Refused(f"{path}: {problem}. Only plain YAML values can be read.") from error


class _Always11(VersionedResolver):
    processing_version = (1, 1)  # ruamel forgets `YAML.version` at a `---`


class _LikePyYaml(SafeConstructor):
    """A constructor that leaves `y`, `n` and dates as text."""

    def boolean(self, node: Any) -> Any:
        return node.value if len(node.value) == 1 else self.construct_yaml_bool(node)


_LikePyYaml.add_constructor("tag:yaml.org,2002:bool", _LikePyYaml.boolean)
_LikePyYaml.add_constructor("tag:yaml.org,2002:timestamp", _LikePyYaml.construct_yaml_str)


def _parse(
    yaml: YAML, text: str, source: str, old_booleans: bool = False, last_wins: bool = False
) -> tuple[Any, Value]:
    """Parse text into its root node and that node's value, refusing what is invalid or huge."""
    if len(text) > _QUICK_TO_PARSE:
        from cloudrl.spec.yaml_size import surely_exceeds  # which is slow to import

        if surely_exceeds(text, MOST_VALUES, _TEXT_PER_VALUE, DEEPEST):
            raise _too_many_values(source)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ReusedAnchorWarning)  # it is legal
            node = yaml.compose(text)
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        hint = " Use spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        hint += " Replace its no-break spaces with plain ones." if "\xa0" in text else ""
        raise Refused(f"{source}, line {line}: not valid YAML: {error.problem}.{hint}") from error
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Refused(
            f"{source}, line {line}: remove the control character, or save it as UTF-8."
        ) from error
    except RecursionError:
        raise Refused(f"{source} is nested more than {DEEPEST} deep.") from None
    if node is None:
        return None, Value("", None)
    if _count(node, {}) > MOST_VALUES:
        raise _too_many_values(source)
    return node, _as_value(node, text, source, old_booleans, last_wins)


def _too_many_values(source: str) -> Refused:
    return Refused(
        f"{source} holds, or its aliases expand to, more than {MOST_VALUES:,} values. "
        "Check that it is the right file, and give data as `inputs`."
    )


def _count(node: Any, known: dict[int, int]) -> int:
    """Count the values that a node would expand to, without expanding it."""
    if isinstance(node, ScalarNode):
        return 1 + len(node.value) // _TEXT_PER_VALUE
    if id(node) not in known:
        known[id(node)] = 0  # one that holds itself is refused for its depth
        children = node.value if isinstance(node, SequenceNode) else [v for _, v in node.value]
        known[id(node)] = 1 + sum(_count(child, known) for child in children)
    return known[id(node)]


def _as_value(root: Any, text: str, source: str, old_booleans: bool, last_wins: bool) -> Value:
    def refusal(node: Any, problem: str) -> Refused:
        return Refused(f"{source}, line {node.start_mark.line + 1}: {problem}.")

    def convert(node: Any, depth: int) -> Value:
        if depth > DEEPEST:
            raise refusal(node, f"nested more than {DEEPEST} deep")
        line, typed = node.start_mark.line + 1, text[node.start_mark.index : node.end_mark.index]
        if isinstance(node, ScalarNode):
            if node.style or typed.startswith("!!str"):
                return Value(node.value, node.value, line)
            if old_booleans and node.value.lower() in OLD_BOOLEANS:
                return Value(node.value, OLD_BOOLEANS[node.value.lower()], line)
            return scalar(node.value, line) if node.value else Value("", None, line)
        content = (
            [convert(item, depth + 1) for item in node.value]
            if isinstance(node, SequenceNode)
            else mapping(node, depth)
        )
        if node.flow_style and not set(typed) & set("\n&*"):
            return Value(typed, content, line)
        return collection(content, line)

    def mapping(node: Any, depth: int) -> dict[str, Value]:
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise refusal(key, "a key must be text; put quotes around braces")
            if key.value in own:
                if not last_wins:
                    raise refusal(key, f"'{key.value}' is given twice; remove one")
                log.warning(
                    "%s, line %d: '%s' is given again, and this value is used. Remove line %d.",
                    *(source, key.start_mark.line + 1, key.value, own[key.value].line),
                )
            if key.value == "<<" and not key.style:
                for base in item.value if isinstance(item, SequenceNode) else [item]:
                    content = convert(base, depth + 1).content
                    if not isinstance(content, dict):
                        raise refusal(key, "<< takes a mapping or a list of them")
                    merged = {**content, **merged}
            else:
                own[key.value] = replace(convert(item, depth + 1), line=key.start_mark.line + 1)
        return {**merged, **own}

    return convert(root, 0)
