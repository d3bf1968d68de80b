"""Estimates what an experiment has cost, from when its attempts began and ended."""

import time
from dataclasses import replace

from cloudrl.experiment.spec import BATCH
from cloudrl.state.cost import spent
from cloudrl.state.inventory import with_inventory
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status

_MOST_READS = 50


def is_billed(ledger: Ledger) -> bool:
    return any(plan.queue["kind"] == BATCH for plan in ledger.plans)


def status_with_cost(ledger: Ledger) -> Status:
    views = list(ledger.read().values())
    runs, so_far = with_inventory(ledger, views), cost_so_far(ledger, views)
    return replace(ledger.status([]), runs=runs, spent=so_far)


def cost_so_far(ledger: Ledger, views: list[RunView]) -> list[float] | None:
    """None if nothing ran on Batch, or a price was unknown."""
    plans = [plan for plan in ledger.plans if plan.queue["kind"] == BATCH]
    if not plans or any(plan.hourly is None for plan in plans):
        return None
    records = ledger.records
    runs = {run.key: run for plan in plans for run in plan.runs}
    live = {(each.run.key, each.attempts) for each in views if each.state == "running"}
    times = records.attempt_times()
    seconds: dict[str, dict[int, float]] = {}
    reads = 0
    for (key, attempt), (began, ended) in times.items():
        if ended is None and (key, attempt) in live:
            ended = time.time()
        elif ended is None and key in runs and reads < _MOST_READS:  # its host was lost
            reads += 1
            last_news = records.report(runs[key], attempt, "running")
            ended = began + (last_news.seconds if last_news else 0)
        elif ended is None:
            ended, _ = times.get((key, attempt + 1), (began, None))
        seconds.setdefault(key, {})[attempt] = max(0, ended - began)
    return spent(plans, seconds)
