"""Joins a run's files and attempts into metrics. Files that log one tag may be one or several."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Mapping, Sequence, Tuple

from cloudrl.core.metrics.extents import (
    END,
    Extent,
    Outline,
    looks_trained,
    numbered,
    pieces,
    starts_again,
    was_cut_short,
)
from cloudrl.core.metrics.files import EVENTS, family_of, format_of, naturally, preferred
from cloudrl.core.metrics.placement import ReadAll, placed
from cloudrl.core.metrics.points import Point, Segment

Span = Tuple[int, int]  # the first and the last step

_SAME_VALUE = 1e-3  # formats round differently
_BURST = 1  # second
_NEARLY_ALL = 0.8
_LIGHTNING_VERSION = re.compile(r"(?<![^/])version_\d+/")  # each is a start of the trainer


def placements(
    segments: Iterable[Segment], read_all: ReadAll
) -> dict[str, dict[str, list[list[Point]]]]:
    """Returns each tag's metrics by name, and each metric's curves as `placed` does.

    A tag has several metrics if different writers logged it over the same steps.
    """
    tags: dict[str, dict[int, dict[str, list[Point]]]] = {}
    for attempt, writer, points in segments:
        writers = tags.setdefault(points[0].metric, {}).setdefault(attempt, {})
        writers.setdefault(writer, []).extend(points)
    return {
        tag: {
            name: [
                curve if name == tag else _named(name, curve) for curve in placed(logs, read_all)
            ]
            for name, logs in _over_attempts(tag, attempts).items()
        }
        for tag, attempts in tags.items()
    }


def _over_attempts(
    tag: str, attempts: dict[int, dict[str, list[Point]]]
) -> dict[str, list[Segment]]:
    found = [logs_of(tag, number, attempts[number]) for number in sorted(attempts)]
    split_names = sorted({name for each in found for name in each} - {tag})
    joined: dict[str, list[Segment]] = {}
    for metrics in found:
        for name, logs in metrics.items():
            if name == tag:  # a short attempt may have heard from only one of the writers
                writer = logs[0].writer
                name = next((each for each in split_names if is_named(each, writer, tag)), tag)
            joined.setdefault(name, []).extend(logs)
    return joined


def _named(name: str, points: list[Point]) -> list[Point]:
    return [point._replace(metric=name) for point in points]


def without_digits(writer: str) -> str:
    """Drops a name's digits, which are all that PPO_1 and PPO_2 differ in."""
    return re.sub(r"\d+", "", writer)


def is_named(name: str, writer: str, tag: str) -> bool:
    """Returns whether `name` is the tag, bare or behind the last folders of this writer."""
    return name == tag or (
        name.endswith(f"/{tag}") and f"/{posixpath.dirname(writer)}/{tag}".endswith(f"/{name}")
    )


def chains(spans: Mapping[str, Span]) -> list[list[str]]:
    """Groups the writers that continue one another. Two that overlap are never grouped."""
    found: list[list[str]] = []
    for writer in sorted(spans, key=lambda writer: (spans[writer], writer)):
        first, last = spans[writer]
        ends = [(spans[chain[-1]], chain) for chain in found]
        fitting = [
            (without_digits(chain[-1]) == without_digits(writer), end, chain)
            for (start, end), chain in ends
            if start < first and end <= first and end < last
        ]
        if fitting:
            max(fitting)[2].append(writer)
        else:
            found.append([writer])
    return found


def named_chains(tag: str, spans: Mapping[str, Span]) -> dict[str, list[str]]:
    """Names each chain by what sets its folder apart. A lone chain keeps the bare tag."""
    found = sorted(chains(spans))
    if len(found) == 1:
        return {tag: found[0]}
    folders = [posixpath.dirname(chain[0]) for chain in found]
    shared = len(posixpath.commonpath(folders))
    counts = Counter(folders)
    turns: Counter[str] = Counter()
    names = {}
    for folder, chain in zip(folders, found):
        turns[folder] += 1
        parts = [folder[shared:].lstrip("/"), str(turns[folder]) if counts[folder] > 1 else ""]
        names[f"{'/'.join(filter(None, parts)) or '.'}/{tag}"] = chain
    return names


def resumptions(extents: Mapping[str, Extent]) -> dict[str, list[str]]:
    """Groups the files that a resumed run wrote one after another, under the last one's name."""
    found: dict[str, list[str]] = {}
    so_far: dict[str, Extent] = {}
    for writer in sorted(extents, key=naturally):
        extent = extents[writer]
        kin = (each for each in reversed(found) if family_of(each) == family_of(writer))
        before = next((each for each in kin if _resumes(so_far[each], extent, each, writer)), None)
        found[writer] = [writer] if before is None else [*found.pop(before), writer]
        so_far[writer] = extent if before is None else so_far[before].then(extent)
    # A folder may be named after a date or a host, and then only the times show the order.
    for writer in sorted(found, key=lambda each: so_far[each].first.time):
        extent = so_far[writer]
        kin = (each for each in found if format_of(each) == format_of(writer))
        if before := next((each for each in kin if _goes_on(so_far[each], extent)), None):
            found[writer] = [*found.pop(before), *found[writer]]
            so_far[writer] = so_far[before].then(extent)
    return found


def _goes_on(earlier: Extent, later: Extent) -> bool:
    """Returns whether a log was begun after the other, redid its last steps and got further."""
    is_redone = earlier.first.step < later.first.step < earlier.last.step < later.last.step
    is_after = earlier.first.time + _BURST < earlier.last.time <= later.first.time
    return is_redone and is_after and not starts_again(earlier, later)


def _resumes(earlier: Extent, later: Extent, before: str, writer: str) -> bool:
    """Returns whether the later log takes over, and is not a second worker's parallel log."""
    began, ended, again = earlier.first.time, earlier.last.time, later.first.time
    is_after = began < ended <= again
    # Files that were written in one burst may have been filled side by side.
    is_in_turn = (is_after and ended - began > _BURST) or _version(before) != _version(writer)
    if starts_again(earlier, later):
        if was_cut_short(earlier, later):
            return is_in_turn or (is_after and format_of(writer) == EVENTS)
        return is_in_turn and looks_trained(earlier, later)
    if is_in_turn or later.first.step > earlier.last.step:
        return True
    is_beside = again < (began + ended) / 2 and began < later.last.time and began < ended
    shared, whole = (earlier.last.step - each.first.step for each in (later, earlier))
    # With no times to go by, two that end together are workers, of which one began late.
    is_beside |= later.size > END and abs(later.last.step - earlier.last.step) <= later.gap
    return later.size > 1 and not is_beside and shared < _NEARLY_ALL * whole


def _version(writer: str) -> list[str]:
    return _LIGHTNING_VERSION.findall(writer)


def logs_of(tag: str, attempt: int, written: Mapping[str, list[Point]]) -> dict[str, list[Segment]]:
    """Splits one attempt's points of a tag into metrics, each with its logs in order."""
    outlines = {writer: Outline(written[writer]) for writer in preferred(written)}
    logs = {
        chain[0]: [
            Segment(attempt, writer, list(points))
            for writer in chain
            for points in _in_order(written[writer], outlines[writer])
        ]
        for chain in resumptions({w: each.extent for w, each in outlines.items()}).values()
    }
    if len(logs) == 1:
        return {tag: logs.popitem()[1]}
    curves = {writer: placed(own)[0] for writer, own in logs.items()}
    spans: dict[str, Span] = {}
    # Of two with the same values, the one that counts steps beats the one that counts rows.
    for writer in sorted(curves, key=lambda w: (-len(curves[w]), -curves[w][-1].step, w)):
        if not any(_is_copy(writer, other, curves) for other in spans):
            spans[writer] = curves[writer][0].step, curves[writer][-1].step
    return {
        name: [log for writer in chain for log in logs[writer]]
        for name, chain in named_chains(tag, spans).items()
    }


def _in_order(points: list[Point], outline: Outline) -> Sequence[Sequence[Point]]:
    if outline.is_in_turn:
        return pieces(points)
    if outline.is_stepless:
        return [[numbered(number, point) for number, point in enumerate(points, 1)]]
    return [sorted(points, key=attrgetter("step"))]


def _is_copy(writer: str, longer: str, written: Mapping[str, list[Point]]) -> bool:
    points, others = written[writer], written[longer]
    pairs = zip(points, others)
    if format_of(writer) != format_of(longer) and all(agree(a.value, b.value) for a, b in pairs):
        return True
    if not others[0].step <= points[0].step <= points[-1].step <= others[-1].step:
        return False
    rest = iter(others)
    return all(any(p.step == o.step and agree(p.value, o.value) for o in rest) for p in points)


def agree(one: float, other: float) -> bool:
    both_nan = math.isnan(one) and math.isnan(other)
    return both_nan or math.isclose(one, other, rel_tol=_SAME_VALUE)
