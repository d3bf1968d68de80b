"""Notices that an attempt repeats the training of the earlier ones from its beginning."""

from __future__ import annotations

from collections.abc import Iterable

from cloudrl.core.metrics.points import Counted, Point, Segment

_BEGINNING = 0.01  # of the earlier steps: an episode need not end on the same step twice


class StartOver:
    def __init__(self) -> None:
        self._spans: dict[str, tuple[int, int]] = {}  # each tag's first and furthest step

    def learn(self, earlier: Iterable[Segment]) -> None:
        """Notes the steps that the earlier attempts covered."""
        for _, _, points in earlier:
            tag = points[0].metric
            steps = [*self._spans.get(tag, ()), *(point.step for point in points)]
            self._spans[tag] = min(steps), max(steps)

    def see(self, points: list[Point]) -> str | None:
        """Returns a warning, at most once, if a metric's first new point is back near step 0."""
        if isinstance(points[-1], Counted):  # it counts from 0 even after a reload
            return None
        furthest = max((last for _, last in self._spans.values()), default=0)
        for point in points if self._spans else ():
            first, last = self._spans.get(point.metric, (0, 0))
            if last > max(first, furthest / 2):  # others count something else, or are logged once
                self._spans = {}
                if point.step > first + _BEGINNING * (last - first):
                    return None
                return (
                    f"it started over from step 0, though an earlier attempt had reached step "
                    f"{furthest}: the script does not reload its checkpoint, had saved none, "
                    "or does not go on counting its steps"
                )
        return None
