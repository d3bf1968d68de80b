"""Reads the Python and packages that attempts recorded."""

from collections.abc import Sequence
from functools import partial

from cloudrl.model.records import Run, decode
from cloudrl.model.software import Software
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView
from cloudrl.store.layout import SOFTWARE, ExperimentStore


def software_of(records: ExperimentStore, run: Run, attempt: int) -> Software | None:
    """Returns None for an attempt that ran no Python, or that an earlier release stored."""
    key = f"{records.run_prefix(run)}/{attempt}/{SOFTWARE}"
    return records.store.read_note(key, partial(decode, Software))


def software_by_run(ledger: Ledger, views: Sequence[RunView]) -> dict[str, Software]:
    """Gives that of each run's last attempt, by its id, at one read for all that are alike."""
    alike: dict[str, list[RunView]] = {}
    for view in views:
        if (report := ledger.report(view)) and report.software:
            alike.setdefault(report.software, []).append(view)

    def read(views: list[RunView]) -> Software | None:
        found = (software_of(ledger.records, view.run, view.attempts) for view in views)
        return next(filter(None, found), None)

    pairs = zip(alike.values(), ledger.map(read, alike.values()), strict=True)
    return {view.run.id: software for views, software in pairs if software for view in views}
