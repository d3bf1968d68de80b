"""One line's worth about each experiment."""

from collections import Counter
from collections.abc import Iterable

from cloudrl.state.cleanup import read_and_clear_up
from cloudrl.state.ledger import Ledger
from cloudrl.state.status import Overview


def overviews(ledgers: Iterable[Ledger]) -> list[Overview]:
    """Sums up each experiment, with the latest last."""
    found = []
    for ledger in ledgers:
        views, records = read_and_clear_up(ledger).values(), ledger.records
        if views:
            latest = max((view.plan for view in views), key=lambda plan: plan.created)
            found.append(
                Overview(
                    experiment=records.name,
                    project=records.project,
                    store=records.store.url,
                    queue=latest.queue["name"],
                    submitted=latest.created,
                    states=dict(Counter(view.state for view in views)),
                )
            )
    return sorted(found, key=lambda overview: overview.submitted)
