"""One line's worth about each experiment."""

from collections import Counter
from collections.abc import Iterable

from cloudrl.operations.ledger import Ledger
from cloudrl.results.status import Overview


def overviews(ledgers: Iterable[Ledger]) -> list[Overview]:
    """The latest last."""
    found = []
    for ledger in ledgers:
        standings, experiment = ledger.read().values(), ledger.experiment
        if standings:
            latest = max((standing.plan for standing in standings), key=lambda plan: plan.created)
            found.append(
                Overview(
                    experiment=experiment.name,
                    project=experiment.project,
                    store=experiment.store.url,
                    queue=latest.queue["name"],
                    submitted=latest.created,
                    states=dict(Counter(standing.state for standing in standings)),
                )
            )
    return sorted(found, key=lambda overview: overview.submitted)
