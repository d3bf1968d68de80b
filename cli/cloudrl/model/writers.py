"""Decides whether the files that log one tag are one metric or several. Pure."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter
from operator import attrgetter
from typing import Mapping, Tuple

from cloudrl.model.metric_files import format_of, preferred
from cloudrl.model.points import Point

Span = Tuple[int, int]  # the first and the last step

_SAME_VALUE = 1e-3  # formats round differently


def without_digits(writer: str) -> str:
    """Drops a name's digits, which are all that PPO_1 and PPO_2 differ in."""
    return re.sub(r"\d+", "", writer)


def is_named(name: str, writer: str, tag: str) -> bool:
    """Returns whether `name` is the tag, bare or behind the last folders of this writer."""
    return name == tag or (
        name.endswith(f"/{tag}") and f"/{posixpath.dirname(writer)}/{tag}".endswith(f"/{name}")
    )


def chains(spans: Mapping[str, Span]) -> list[list[str]]:
    """Groups the writers that continue one another. Two over the same steps are never together."""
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


def series_of(tag: str, written: Mapping[str, list[Point]]) -> dict[str, list[Point]]:
    """Turns one attempt's points of a tag, by writer, into its metrics, each in step order."""
    by_step = {name: sorted(written[name], key=attrgetter("step")) for name in preferred(written)}
    if len(by_step) == 1:
        return {tag: by_step.popitem()[1]}
    originals: dict[str, list[Point]] = {}
    # Of two with the same values, the one that counts steps beats the one that counts rows.
    for writer in sorted(by_step, key=lambda w: (-len(by_step[w]), -by_step[w][-1].step, w)):
        if not any(_is_copy(writer, other, by_step) for other in originals):
            originals[writer] = by_step[writer]
    spans = {writer: (points[0].step, points[-1].step) for writer, points in originals.items()}
    return {
        name: [point._replace(metric=name) for writer in chain for point in originals[writer]]
        for name, chain in named_chains(tag, spans).items()
    }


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
