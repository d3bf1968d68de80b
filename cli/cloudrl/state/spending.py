"""Estimates what an experiment has cost, from when its attempts began and ended."""

import contextlib
import time

from cloudrl.compute.queues.registry import kind_of
from cloudrl.core.errors import Refused
from cloudrl.core.records import Plan
from cloudrl.state.cost import spent
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView

_MOST_READS = 50


def _is_priced(plan: Plan) -> bool:
    with contextlib.suppress(Refused):  # its queue is no longer installed, and its runs still open
        return kind_of(plan.queue).can.cost == "priced"
    return plan.hourly is not None


def cost_by_plan(reader: StateReader, views: list[RunView]) -> dict[str, list[float] | None]:
    """Estimates USD, at least and at most, for each plan on a queue with prices."""
    plans = [plan for plan in reader.plans if _is_priced(plan)]
    if not any(plan.hourly for plan in plans):
        return {plan.id: None for plan in plans}
    records = reader.records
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
            progress = records.report(runs[key], attempt, "running")
            ended = began + (progress.seconds if progress else 0)
        elif ended is None:
            ended, _ = times.get((key, attempt + 1), (began, None))
        seconds.setdefault(key, {})[attempt] = max(0, ended - began)
    costs = spent(reader.plans, seconds)  # of all, since a run may have moved to a free queue
    return {plan.id: costs[plan.id] for plan in plans}
