"""The room that experiments take in their stores."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from cloudrl.state.clearing.own_files import list_files, own_files
from cloudrl.state.ledger import Ledger
from cloudrl.state.resets import ARCHIVE_MARK, archive_name
from cloudrl.state.status import Overview

log = logging.getLogger(__name__)


def with_sizes(overviews: Sequence[Overview], ledgers: Sequence[Ledger]) -> list[Overview]:
    """Adds up the files of each. The ledgers must be those that the overviews were read from."""
    listed = {(o.store, o.project, o.experiment.partition(ARCHIVE_MARK)[0]) for o in overviews}
    sizes: dict[tuple[str, str, str], int] = {}
    for ledger in ledgers:
        home = ledger.records.store.url, ledger.records.project
        if (*home, ledger.name) in listed:
            sizes |= {(*home, name): size for name, size in _sizes(ledger).items()}
    return [replace(o, size=sizes.get((o.store, o.project, o.experiment))) for o in overviews]


def _sizes(ledger: Ledger) -> dict[str, int]:
    """Gives the bytes of the whole experiment, and of each archive's runs, by their names."""
    try:
        own = own_files(ledger.records, list_files(ledger.records), ledger.plans)
    except PermissionError as error:
        log.warning(
            "The size of '%s' is unknown: you may not read %s.", ledger.name, error.filename
        )
        return {}
    total = sum(file.size for each in own.values() for files in each.values() for file in files)
    return {ledger.name: total} | {
        archive_name(ledger.name, number): sum(
            file.size for view in views.values() for file in own["runs"].get(view.run.key, ())
        )
        for number, views in ledger.archives.items()
    }
