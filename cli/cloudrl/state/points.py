"""Reads a run's stored points as curves, for reports, searches, exports and the live page alike."""

import logging
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cloudrl.core.metrics.points import Point
from cloudrl.core.records import Claim
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import is_tag_of
from cloudrl.core.store.metrics_summary import read_summary, stored_metrics
from cloudrl.core.store.root import Damaged
from cloudrl.state.inner_seeds import Rows
from cloudrl.state.parsed_points import ParsedPoints
from cloudrl.state.summarised import SummarisedCurve, Summary

log = logging.getLogger(__name__)


class _Reading(NamedTuple):
    summary: Summary | None
    parsed: ParsedPoints  # the tags that the summary lacks
    every: ParsedPoints  # which is the same, or else is read only if it is asked for


class RunPoints:
    """Gives the points of one run: all of them, or those that the metric `only` needs.

    If the run has a summary, `summarised` gives its curves without reading them.
    `claim_of` finds an attempt's claim, whose start is where that attempt's training time begins.
    """

    def __init__(
        self,
        files: RunFiles,
        only: str | None = None,
        claim_of: Callable[[int], Claim | None] | None = None,
    ) -> None:
        self._files, self._only, self._claim_of = files, only, claim_of
        self._reading, self._earlier_versions = self._new_reading(None), 0
        self._damage: Damaged | None = None

    @property
    def version(self) -> int:
        """Returns a number that grows whenever there are new points, and is 0 before any."""
        summary, parsed, _ = self._reading
        return self._earlier_versions + bool(summary) + parsed.version

    @property
    def damage(self) -> Damaged | None:
        return self._damage or self._reading.parsed.damage

    @property
    def tags(self) -> list[str]:
        summary, parsed, _ = self._reading
        return (
            [tag for tag in summary.tags if is_tag_of(self._only, tag)] if summary else parsed.tags
        )

    def update(self, attempts: int) -> "RunPoints":
        """Reads what the first `attempts` have stored since the last call, and returns itself."""
        summary, stored = self._reading.summary, None
        if summary or not self.version:
            try:
                stored, self._damage = stored_metrics(self._files, attempts), None
            except Damaged as error:
                self._damage = error
                return self
            if not summary or summary.stored != stored:
                lines = read_summary(self._files, stored)
                summary = Summary(self._files, stored, lines) if lines else None
            if summary is not self._reading.summary:
                self._earlier_versions, self._reading = self.version, self._new_reading(summary)
        if not summary or summary.lacks(self._only):
            self._reading.parsed.update(attempts, stored)
        return self

    def summarised(self, metric: str) -> dict[str, SummarisedCurve] | None:
        """Works like `curves` with training times, or returns None if that takes every point."""
        summary = self._reading.summary
        if not summary or summary.lacks(metric):
            return None
        return {metric: summary.curve(metric)} if metric in summary.tags else {}

    def names(self, metric: str) -> list[str]:
        """Lists the metrics that `curves` gives for this name."""
        found = self.summarised(metric)
        return list(self.curves(metric) if found is None else found)

    def curves(self, only: str | None = None, timed: bool = False) -> dict[str, Rows]:
        """Returns each metric's points in step order. Raises Damaged if the last update met any.

        A tag that two writers logged gives two metrics, such as `train/return` and `eval/return`.
        `only` is the name of either, or the tag for both. With `timed`, times are the seconds of
        training, without the waits between attempts. Of several seeds it gives the mean.
        """
        return {name: curves[0] for name, curves in self.placements(only, timed).items()}

    def placements(self, only: str | None = None, timed: bool = False) -> dict[str, list[Rows]]:
        """Returns each metric's curve as `curves` does, and two more if its steps are uncertain.

        They are uncertain if a log counted its own steps across a restart. The second curve has
        the later points as early as they can be, and the third has them as late.
        """
        if self._damage:
            raise self._damage
        summary, parsed, every = self._reading
        if summary and summary.has(only):
            parsed = every.update(len(summary.stored), summary.stored)
        return parsed.placements(only, timed)

    def by_seed(
        self, only: str | None, timed: bool = False, is_stated: bool = False
    ) -> dict[str, dict[str, Rows]]:
        """Returns a curve for each seed, of the tags whose rows name several."""
        return self._reading.parsed.by_seed(only, timed, is_stated)  # no such tag is summarised

    def _new_reading(self, summary: Summary | None) -> _Reading:
        every = ParsedPoints(self._files, self._only, self._claim_of)
        if not summary:
            return _Reading(None, every, every)
        rest = ParsedPoints(self._files, self._only, self._claim_of, skipped=summary.summarised)
        return _Reading(summary, rest, every)


def exported_points(files: RunFiles, attempts: int, only: str | None = None) -> Iterator[Point]:
    """Yields a run's points, metric by metric. A damaged run gives a warning and no points."""
    try:
        placements = ParsedPoints(files, only).update(attempts).placements(only)
    except Damaged as error:  # one run must not stop an export
        log.warning("%s", error)
        return
    for name, (rows, *_) in placements.items():
        for step, value, time in struct.iter_unpack("3d", rows.data):  # without a copy
            yield Point(name, int(step), value, time)
