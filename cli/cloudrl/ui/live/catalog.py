"""Finds the experiments that an address names, and the settings to score them with."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cloudrl.core.errors import Refused
from cloudrl.core.group_by import group_by
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.bundle import is_bundle_name
from cloudrl.state.locate import Locator
from cloudrl.state.reader import StateReader
from cloudrl.state.resets import ARCHIVE_MARK
from cloudrl.ui.live.address import Named, address_of, place_code
from cloudrl.ui.live.files import confine

Scoring = tuple[ReportSettings, Collection[str]]  # with the keys that the file gave


@dataclass(frozen=True)
class Source:
    """The experiments behind one name: one, or each search of a study's stage."""

    named: Named
    readers: list[StateReader]
    study: StateReader | None = None

    def anew(self) -> "Source":
        """Returns the same experiments, with readers that hold nothing yet."""
        return replace(self, readers=list(map(fresh, self.readers)))


@dataclass(frozen=True)
class Selection:
    """What one page shows, and how that is scored."""

    sources: list[Source]
    scoring_of: Callable[[StateReader], Scoring]  # given the first experiment
    by_project: bool  # an edit of the project makes runs stale

    def __post_init__(self) -> None:
        for name, alike in self._by_name.items():
            if len({(each.records.store.url, each.records.project) for each in alike}) > 1:
                raise Refused(
                    f"Two of these are called '{name}', so their runs could not be told apart. "
                    "Open one at a time."
                )

    @property
    def address(self) -> str:
        return address_of(each.named for each in self.sources)

    @property
    def readers(self) -> list[StateReader]:
        """Lists each experiment once."""
        return [first for first, *_ in self._by_name.values()]

    @property
    def _by_name(self) -> dict[str, list[StateReader]]:
        every = (reader for source in self.sources for reader in source.readers)
        return group_by(every, lambda reader: reader.name)


@dataclass(frozen=True)
class Catalog:
    """Opens names as the command does, in the stores that it was told to look in."""

    locator: Callable[..., Locator]  # makes a new one, since each keeps what it has found
    scoring_of: Callable[..., Scoring]  # given an experiment, and `flags`
    goes_by_project: Callable[[tuple[str, ...]], bool]
    typed: Collection[str]  # the command's names, which alone may be of files

    def select(self, names: Sequence[Named], flags: Mapping[str, object] = {}) -> Selection:
        """Opens these names. An empty one means the latest, and no stage a study's last."""
        locator = self.locator()
        sources = [self._source(locator, named) for named in names]
        by_project = self.goes_by_project(tuple(str(each.named) for each in sources))
        return Selection(sources, partial(self.scoring_of, flags=flags), by_project)

    def _source(self, locator: Locator, named: Named) -> Source:
        name = named.name
        if name not in self.typed and is_bundle_name(name) and os.path.isfile(name):
            raise Refused(f"'{name}' is a file. Give its name to `cloudrl view` itself.")
        if named.place:
            locator = self._locator_of(locator, named)
        reader = locator.open_to_read(name or None)
        confine(reader.records)
        named = named._replace(name=name or reader.name)
        stages, readers = locator.parts_of(reader, named.stage or None)
        if not stages:
            return Source(named, readers)
        named = named._replace(stage=named.stage or stages.names[-1])
        return Source(named, list(stages.open(named.stage).values()), reader)

    def _locator_of(self, locator: Locator, named: Named) -> Locator:
        for records in (reader.records for reader in locator.readers()):
            url, project = records.store.url, records.project
            is_named = records.name == named.name.partition(ARCHIVE_MARK)[0]
            if is_named and place_code(url, project) == named.place:
                return self.locator(store=url, project=project)
        raise Refused(f"There is no experiment '{named.name}' in that store.")


def fresh(reader: StateReader) -> StateReader:
    """Returns a reader of the same runs that holds nothing yet."""
    new = StateReader(reader.records, reader.root)
    new.archive = reader.archive
    return new
