"""Reads the Python and packages that attempts recorded."""

from collections.abc import Sequence
from functools import partial

from cloudrl.core.group_by import group_by
from cloudrl.core.records import Run, decode
from cloudrl.core.software import Software
from cloudrl.core.store.layout import SOFTWARE, ExperimentStore
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView


def software_of(records: ExperimentStore, run: Run, attempt: int) -> Software | None:
    """Reads an attempt's Python and packages, or returns None if it recorded none."""
    key = f"{records.run_prefix(run)}/{attempt}/{SOFTWARE}"
    return records.store.read_note(key, partial(decode, Software))


def software_by_run(reader: StateReader, views: Sequence[RunView]) -> dict[str, Software]:
    """Returns the software of each run's last attempt by its id, and reads each list once."""
    digests = {v.run.id: report.software for v in views if (report := reader.report(v))}
    alike = group_by((v for v in views if digests.get(v.run.id)), lambda v: digests[v.run.id])

    def read(views: list[RunView]) -> Software | None:
        found = (software_of(reader.records, view.run, view.attempts) for view in views)
        return next(filter(None, found), None)

    pairs = zip(alike.values(), reader.map(read, alike.values()), strict=True)
    return {view.run.id: software for views, software in pairs if software for view in views}
