"""Estimates what an experiment has cost, from when its attempts began and ended."""

import time
from dataclasses import replace

from cloudrl.experiment.spec import BATCH
from cloudrl.operations.ledger import Ledger
from cloudrl.operations.standing import Standing
from cloudrl.operations.stored_files import with_inventory
from cloudrl.results.cost import spent
from cloudrl.results.status import Status

_MOST_READS = 50


def is_billed(ledger: Ledger) -> bool:
    return any(plan.queue["kind"] == BATCH for plan in ledger.plans)


def status_with_cost(ledger: Ledger) -> Status:
    standings = list(ledger.read().values())
    runs, so_far = with_inventory(ledger, standings), cost_so_far(ledger, standings)
    return replace(ledger.status([]), runs=runs, spent=so_far)


def cost_so_far(ledger: Ledger, standings: list[Standing]) -> list[float] | None:
    """None if nothing ran on Batch, or a price was unknown."""
    plans = [plan for plan in ledger.plans if plan.queue["kind"] == BATCH]
    if not plans or any(plan.hourly is None for plan in plans):
        return None
    experiment = ledger.experiment
    runs = {run.key: run for plan in plans for run in plan.runs}
    live = {(each.run.key, each.attempts) for each in standings if each.state == "running"}
    times = experiment.attempt_times()
    seconds: dict[str, dict[int, float]] = {}
    reads = 0
    for (key, attempt), (began, ended) in times.items():
        if ended is None and (key, attempt) in live:
            ended = time.time()
        elif ended is None and key in runs and reads < _MOST_READS:  # its host was lost
            reads += 1
            last_news = experiment.report(runs[key], attempt, "running")
            ended = began + (last_news.seconds if last_news else 0)
        elif ended is None:
            ended, _ = times.get((key, attempt + 1), (began, None))
        seconds.setdefault(key, {})[attempt] = max(0, ended - began)
    return spent(plans, seconds)
