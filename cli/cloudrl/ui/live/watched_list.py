"""Follows the project's experiments and studies, as `cloudrl list` tells of them."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from cloudrl.core.errors import Refused
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Damaged
from cloudrl.state.locate import Locator
from cloudrl.state.overviews import by_study, current_overview, stages_if_study
from cloudrl.state.reader import StateReader
from cloudrl.state.recent import Note, notes
from cloudrl.state.requests import Requests
from cloudrl.state.status import Overview
from cloudrl.state.studies import Stages
from cloudrl.ui.live.address import Named, place_code
from cloudrl.ui.live.catalog import fresh
from cloudrl.ui.live.files import confine
from cloudrl.ui.live.follower import Follower

_PATIENCE = 0.5  # seconds for the first reading, after which the page is sent without it
_BUCKET_EVERY = 10  # seconds
_IDLE_AT_A_TIME = 20  # of a bucket's experiments that were at rest, which take turns to be checked

Key = tuple[str, str, str]  # a store, a project and a name


@dataclass(frozen=True)
class Entry:
    overview: Overview
    named: Named  # of a study, with the last of its stages that has runs
    study: StateReader | None


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]  # the latest first
    problems: list[str]
    none_found: str | None  # where it has looked, if there is nothing


class _Listed:
    """Follows one experiment. While it is at rest, only the names of its records are read."""

    def __init__(self, reader: StateReader) -> None:
        confine(reader.records)
        self.reader, self.in_folder = reader, bool(reader.records.backend.local_path(""))
        self.overview: Overview | None = None
        self.stages: Stages | None = None
        self.problem: str | None = None
        self.checked, self.is_busy = -math.inf, True
        self._version: object = None

    def read(self) -> None:
        reader = self.reader
        try:
            with reader.pinned():
                requests = Requests.read(reader)
                version = reader.records.submissions(), requests.markers
                if self.is_busy or version != self._version:
                    self.overview = current_overview(reader, reader.read())
                    self.stages = stages_if_study(reader)
                    self.is_busy = bool((self.overview and self.overview.held) or requests.live())
            self._version, self.problem = version, None
        except (Refused, Damaged) as error:  # one experiment must not hide the others
            self.overview, self.problem = None, f"'{reader.name}' is left out. {error}"
        self.checked = time.monotonic()
        if not self.is_busy and reader.plans:
            self.reader = fresh(reader)  # or the plans of hundreds would stay in memory


class WatchedList(Follower):
    def __init__(self, locator: Callable[[], Locator]) -> None:
        super().__init__()
        self._new_locator, self._locator = locator, locator()
        self._notes: list[Note] = []
        self._listed: dict[Key, _Listed] = {}
        self._bucket_read = -math.inf
        self.listing: Listing | None = None

    @property
    def is_cheap_to_read(self) -> bool:
        # `update` spares a bucket that answers, so that folders beside it keep their pace.
        return not self.problem

    def look(self) -> Listing | None:
        self.want(_PATIENCE)
        return self.listing

    def update(self) -> None:
        noted = notes(self._locator.project)
        if is_news := noted != self._notes:  # this folder has submitted, perhaps to a new store
            self._locator, times = self._new_locator(), {each.time for each in self._notes}
            submitted = {each.name for each in noted if each.time not in times}
            for each in self._listed.values():
                each.is_busy |= each.reader.name in submitted
        if is_news or time.monotonic() > self._bucket_read + _BUCKET_EVERY:
            self._list()
            self._read_bucket()
            self._notes, self._bucket_read = noted, time.monotonic()
        for each in (each for each in self._listed.values() if each.in_folder):
            each.read()
        self.listing = self._listing()

    def _list(self) -> None:
        readers = {_key(reader.records): reader for reader in self._locator.readers()}
        self._listed = {key: self._listed.get(key) or _Listed(it) for key, it in readers.items()}

    def _read_bucket(self) -> None:
        if stored := [each for each in self._listed.values() if not each.in_folder]:
            idle = sorted((it for it in stored if not it.is_busy), key=lambda it: it.checked)
            due = [each for each in stored if each.is_busy] + idle[:_IDLE_AT_A_TIME]
            stored[0].reader.map(_Listed.read, due)

    def _listing(self) -> Listing:
        listed = self._listed.values()
        found = filter(None, (each.overview for each in listed))
        overviews = by_study(found, filter(None, (each.stages for each in listed)))
        names = Counter(name for _, _, name in self._listed)
        entries = [self._entry(each, names[each.experiment] > 1) for each in reversed(overviews)]
        problems = [each.problem for each in listed if each.problem]
        return Listing(entries, problems, None if entries else self._locator.none_found())

    def _entry(self, overview: Overview, is_shared_name: bool) -> Entry:
        home, name = (overview.store, overview.project), overview.experiment
        named = Named(name, place=place_code(*home) if is_shared_name else "")
        if not (stages := self._listed[(*home, name)].stages):
            return Entry(overview, named, None)
        parts = ((it.stage, self._listed.get((*home, it.experiment))) for it in stages.parts)
        begun = [stage for stage, listed in parts if listed and listed.overview]
        return Entry(overview, named._replace(stage=begun[-1]), stages.reader)


def _key(records: ExperimentStore) -> Key:
    return records.store.url, records.project, records.name
