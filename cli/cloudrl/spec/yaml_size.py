"""Counts a YAML text's values with libyaml, in a fraction of the time that parsing it takes."""

import re

import yaml  # type: ignore[import-untyped]

_FEW_BRACKETS = 100
_LIST_IN_A_LIST = re.compile(r"-\s+(?=-\s|[&!#])")


def surely_exceeds(text: str, most: int, text_per_value: int, deepest: int) -> bool:
    """Tells whether the text has more than `most` values, with its aliases expanded.

    False leaves it to the full parser, as for YAML 1.2 that libyaml cannot read.
    """
    if not yaml.__with_libyaml__:
        return False
    try:
        return _at_least(text) > most or _count(text, most, text_per_value, deepest) > most
    except (yaml.YAMLError, UnicodeError):
        return False


def _at_least(text: str) -> int:
    """Bounds the count of a flat text from its number of events, which never leave C."""
    brackets = text.count("[") + text.count("{")
    if brackets > _FEW_BRACKETS:  # libyaml slows with their depth
        return 0
    try:
        events: int = yaml.CBaseLoader(text).raw_parse()
    except yaml.YAMLError:  # the limit may be passed before that place
        return 0
    # No values are the frame of the document, keys, and the ends of collections. A key may also
    # begin a mapping and hold a list. One with no colon, as in {a, b}, passes for a value.
    keys = text.count(":") + text.count("?")
    return events - 5 - brackets - 3 * keys - len(_LIST_IN_A_LIST.findall(text))


def _count(text: str, most: int, text_per_value: int, deepest: int) -> int:
    """Counts until it is past `most`, or meets what the full parser will refuse."""
    scalar, alias = yaml.ScalarEvent, yaml.AliasEvent
    starts = {yaml.SequenceStartEvent: False, yaml.MappingStartEvent: True}
    ends = {yaml.SequenceEndEvent, yaml.MappingEndEvent}
    sizes: dict[str, int] = {}  # by anchor
    above: list[tuple[str | None, int, bool]] = []  # each open one's anchor, start and parent
    total, in_mapping, is_key = 0, False, False
    for event in iter(yaml.CBaseLoader(text).get_event, None):
        kind = type(event)
        if kind is scalar or kind is alias:
            if kind is alias:
                size = sizes.get(event.anchor, 0)
            else:
                size = 1 + len(event.value) // text_per_value
                if event.anchor:
                    sizes[event.anchor] = size
            if not is_key:
                total += size
            is_key = in_mapping and not is_key
        elif kind in starts:
            if is_key or len(above) > deepest:
                break
            above.append((event.anchor, total, in_mapping))
            if event.anchor:
                sizes[event.anchor] = 0
            total += 1
            in_mapping = is_key = starts[kind]
        elif kind in ends:
            anchor, start, in_mapping = above.pop()
            is_key = in_mapping
            if anchor:
                sizes[anchor] = total - start
        if total > most:
            break
    return total
