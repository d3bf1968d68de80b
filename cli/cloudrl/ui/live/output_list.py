"""Lists a run's outputs for its panel. Files whose names differ only in numbers are one series."""

import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.files import naturally
from cloudrl.core.store.manifest import StoredFile
from cloudrl.ui.live.dashboard_state import WatchedRun, code
from cloudrl.ui.live.files import outputs
from cloudrl.ui.live.media import media_type

_NUMBER = re.compile(r"(\.[A-Za-z]\w*$)|\d+(?:\.\d+)?")  # or else a suffix, as in .mp4
_SHARE = 0.05  # the most of the time that listing a live run's files may take


class Series(NamedTuple):
    pattern: str  # with * for each number that varies
    key: str
    names: list[str]  # by their numbers
    size: int
    media: str | None  # the type of its pictures or videos


class Listing(NamedTuple):
    files: Mapping[str, StoredFile]
    series: list[Series]


class OutputList:
    """Keeps the open run's listing, and reads it again only while the run can still write."""

    def __init__(self) -> None:
        self._source: object = None
        self._listing, self._due = Listing({}, []), 0.0

    def read(self, run: WatchedRun) -> Listing:
        source = run.points, run.status.attempts, run.status.state
        began = time.monotonic()
        if source != self._source or (run.status.held and began >= self._due):
            files = outputs(run)
            self._source, self._listing = source, Listing(files, _series(run, files))
            self._due = began + (time.monotonic() - began) / _SHARE
        return self._listing


def _series(run: WatchedRun, files: Mapping[str, StoredFile]) -> list[Series]:
    """Groups the files, with those nearest to the top of the run's folder first."""
    names = sorted(files, key=lambda name: (name.count("/"), naturally(name)))
    alike = group_by(names, lambda name: (_blanked(name), files[name].link is None))
    return [
        Series(
            _pattern(own),
            code(f"{run.name} {kind}"),
            own,
            sum(files[name].size for name in own),
            media_type(own[0]) if kind[1] else None,
        )
        for kind, own in alike.items()
    ]


def _blanked(name: str) -> str:
    return _NUMBER.sub(lambda number: number[1] or "\0", name)


def _pattern(names: list[str]) -> str:
    places = zip(*([number[0] for number in _NUMBER.finditer(name)] for name in names), strict=True)
    return _NUMBER.sub(lambda number: "*" if len(set(next(places))) > 1 else number[0], names[0])
