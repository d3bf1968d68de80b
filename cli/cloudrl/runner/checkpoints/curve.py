"""Collects the points that score checkpoints into one curve."""

from __future__ import annotations

import bisect
import itertools
import math
import os
from collections import deque
from collections.abc import Collection, Iterable
from typing import NamedTuple

from cloudrl.core.metrics.files import PRIMARY, format_of, preferred, rank_of
from cloudrl.core.metrics.points import Point
from cloudrl.core.metrics.returns import may_be_return, return_candidates
from cloudrl.core.metrics.writers import agree, is_named

_POINTS_KEPT = 100_000
_MOST_NAMED = 4
_READ_TOGETHER = 0.1  # seconds; a row with no time of its own has that of its reading
_FILE_CLOCK_LAG = 0.01  # seconds


class Unscorable(Exception):
    """The points cannot score checkpoints. The message says why, and which setting would help."""


class Sample(NamedTuple):
    step: int
    time: float
    value: float
    reading: int | None  # which reading brought it; None if its time is surely its own
    began: float  # that reading; what was written after may have had to wait for the next


class Curve:
    """One metric's points in step order. A position on the curve is a count of points."""

    def __init__(self, metric: str, samples: list[Sample], is_whole: bool) -> None:
        self.metric = metric
        self.is_whole = is_whole  # false once its oldest points were dropped
        self.steps = [each.step for each in samples]
        self.values = [each.value for each in samples]
        # A point was written no later than any that follows it.
        self.times = list(itertools.accumulate((s.time for s in reversed(samples)), min))[::-1]
        self._has_own_times = all(each.reading is None for each in samples)
        self._began = [each.began for each in samples]
        self._reading_ends = [
            count
            for count, (one, following) in enumerate(zip(samples, samples[1:]), 1)
            if one.reading is None
            or one.reading != following.reading
            or following.time - one.time > _READ_TOGETHER
        ] + [len(samples)]

    def __len__(self) -> int:
        return len(self.steps)

    def at_step(self, step: float) -> int:
        return bisect.bisect_right(self.steps, step)

    def at_time(self, time: float) -> tuple[int, int]:
        """Returns the fewest and the most points that may have been written by then."""
        fewest = most = bisect.bisect_right(self.times, time)
        while most < len(self):
            most = self._reading_ends[bisect.bisect_right(self._reading_ends, most)]
            if time + _FILE_CLOCK_LAG < self._began[most - 1]:
                break
        return fewest, most

    def with_next_step(self, span: tuple[int, int]) -> tuple[int, int]:
        """Widens a save's span to the step logged after it: a script may save, then evaluate."""
        fewest, most = span
        following = min(most if self._has_own_times else most + 1, len(self))
        return fewest, self.at_step(self.steps[following - 1])


class CurveBuilder:
    """Collects the points of the rule's metric, or of any that may be the return, by file."""

    def __init__(self, metric: str | None) -> None:
        self._metric = metric
        self._wanted: dict[tuple[str, str], deque[Sample] | None] = {}
        self._reading = 0
        self.count = 0

    @property
    def writers(self) -> set[str]:
        return {writer for _, writer in self._wanted}

    def add(self, writer: str, points: Iterable[Point], began: float = math.inf) -> None:
        """Adds a file's points. `began` is when the reading that found them started, if known."""
        reading = (None, math.inf) if "tfevents" in writer else (self._reading, began)
        for metric, step, value, time in points:
            key = (metric, writer)
            if key not in self._wanted:
                named = self._metric
                is_wanted = is_named(named, writer, metric) if named else may_be_return(metric)
                self._wanted[key] = deque(maxlen=_POINTS_KEPT) if is_wanted else None
            if (samples := self._wanted[key]) is not None:
                samples.append(Sample(step, time, value, *reading))
                self.count += 1

    def end_reading(self) -> None:
        self._reading += 1

    def _return(self) -> str | None:
        """Guesses the return as a report does. Raises Unscorable if several names could be it."""
        names = {name for name, _ in self._wanted}
        primary = {name for name, writer in self._wanted if rank_of(writer) <= PRIMARY}
        found = return_candidates(names, names - primary)
        if len(found) > 1:
            either = " or ".join(found[:_MOST_NAMED] + ["another"] * (len(found) > _MOST_NAMED))
            raise Unscorable(f"{either} could be the return. Set `checkpoints.metric` to one")
        return found[0] if found else None

    def curve(self) -> Curve | None:
        """Returns the curve, or None before any point. Raises Unscorable if there are several."""
        found = {key: list(samples) for key, samples in self._wanted.items() if samples}
        if not found:
            return None
        metric = self._metric or self._return()
        if not metric:
            return None
        files = {key: each for key, each in found.items() if self._metric or key[0] == metric}
        writers = preferred(writer for _, writer in files)
        files = {key: each for key, each in files.items() if key[1] in writers}
        for (name, writer), samples in files.items():
            if any(b.step < a.step and b.step <= a.step / 2 for a, b in zip(samples, samples[1:])):
                raise Unscorable(
                    f"the steps of {name} start over in {os.path.basename(writer)}. Set "
                    "`checkpoints.metric` to a metric that follows one training"
                )
        by_stride = sorted(files, key=lambda key: files[key][-1].step / len(files[key]))
        for one, other in itertools.combinations(by_stride, 2):
            if one not in files:
                continue
            if format_of(one[1]) != format_of(other[1]) and _counts_rows(files[one], files[other]):
                del files[one]
            elif _disagree(files[one], files[other]):
                raise Unscorable(
                    f"{_qualified(*one)} and {_qualified(*other)} are logged by two files over the "
                    "same steps. Set `checkpoints.metric` to one, named by its folder"
                )
        merged: list[Sample] = []
        for samples in sorted(files.values(), key=lambda each: each[0].reading is not None):
            taken = {each.step for each in merged}
            merged += [each for each in samples if each.step not in taken]
        merged.sort(key=lambda each: each.step)
        return Curve(metric, merged, all(len(each) < _POINTS_KEPT for each in files.values()))


def _qualified(name: str, writer: str) -> str:
    return os.path.join(os.path.basename(os.path.dirname(writer)), name)


def _counts_rows(copy: list[Sample], original: list[Sample]) -> bool:
    """Returns whether a file has another's values, but numbers them by row and not by step."""
    pairs = list(zip(copy, original))
    is_renumbered = any(a.step != b.step for a, b in pairs)
    return is_renumbered and all(agree(a.value, b.value) for a, b in pairs)


def _disagree(one: Collection[Sample], other: Collection[Sample]) -> bool:
    """Returns whether two files cover the same steps, and neither is a copy of the other."""
    a, b = ({each.step: each.value for each in samples} for samples in (one, other))
    if a.keys() != b.keys() and (max(a) <= min(b) or max(b) <= min(a)):
        return False
    shared = a.keys() & b.keys()
    return not shared or not all(agree(a[step], b[step]) for step in shared)
