"""The room that experiments take in their stores."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from cloudrl.manage.deletion.own_files import list_files, own_files
from cloudrl.state.reader import StateReader
from cloudrl.state.resets import ARCHIVE_MARK, archive_name
from cloudrl.state.status import Overview

log = logging.getLogger(__name__)


def with_sizes(overviews: Sequence[Overview], readers: Sequence[StateReader]) -> list[Overview]:
    """Adds up the files of each. The readers must be those that the overviews were read from."""
    listed = {(o.store, o.project, o.experiment.partition(ARCHIVE_MARK)[0]) for o in overviews}
    sizes: dict[tuple[str, str, str], int] = {}
    for reader in readers:
        home = reader.records.store.url, reader.records.project
        if (*home, reader.name) in listed:
            sizes |= {(*home, name): size for name, size in _sizes(reader).items()}
    return [replace(o, size=sizes.get((o.store, o.project, o.experiment))) for o in overviews]


def _sizes(reader: StateReader) -> dict[str, int]:
    """Gives the bytes of the whole experiment, and of each archive's runs, by their names."""
    try:
        own = own_files(reader.records, list_files(reader.records), reader.plans)
    except PermissionError as error:
        log.warning(
            "The size of '%s' is unknown: you may not read %s.", reader.name, error.filename
        )
        return {}
    total = sum(file.size for each in own.values() for files in each.values() for file in files)
    return {reader.name: total} | {
        archive_name(reader.name, number): sum(
            file.size for view in views.values() for file in own["runs"].get(view.run.key, ())
        )
        for number, views in reader.archives.items()
    }
