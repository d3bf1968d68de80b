"""Estimates the time that runs have left. Where nothing supports an estimate, there is none."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from cloudrl.core.stop_rule import STEP_NAMES, TIME
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus

_STEPS_FLAG = re.compile(r"\b(total|n|num|max)[-_](time)?steps[= ](\d[\d_]*(?:\.\d+)?(?:e\d+)?)")
_ALIKE = 1.5  # configurations whose lengths are within this factor stand for the others too


def total_steps(command: Sequence[str]) -> float | None:
    """Guesses a run's total steps from its flags. A small `--num-steps` is only a rollout's."""
    totals = [
        float(value.replace("_", ""))
        for word, time, value in _STEPS_FLAG.findall(" ".join(command))
        if time or word == "total" or float(value.replace("_", "")) >= 10_000
    ]
    return totals[-1] or None if totals else None


def with_estimates(
    runs: Sequence[RunStatus], views: Sequence[RunView]
) -> tuple[list[RunStatus], float | None]:
    """Fills in `remaining` for the running runs, and returns the seconds until all have ended."""
    if not any(run.state == "running" for run in runs):
        return list(runs), None
    pairs = list(zip(runs, views, strict=True))
    succeeded: dict[str, list[RunStatus]] = defaultdict(list)
    for run, view in pairs:
        if run.state == "succeeded" and run.seconds is not None:
            succeeded[_work(view)].append(run)
    pairs = [
        (replace(run, remaining=_remaining(run, view, succeeded[_work(view)])), view)
        if run.state == "running"
        else (run, view)
        for run, view in pairs
    ]
    return [run for run, _ in pairs], _until_all_end(pairs)


def _remaining(run: RunStatus, view: RunView, succeeded: list[RunStatus]) -> float | None:
    """Estimates the seconds left from the run's speed, or else from its other seeds."""
    if run.seconds is None:
        return None
    lengths = [each.seconds or 0 for each in succeeded if each.attempts == 1]
    goal, left = _last_step(run, view, succeeded), math.inf
    if goal and run.step is not None and run.steps_per_second:
        left = (goal - run.step) / run.steps_per_second
    elif lengths and run.attempts == 1:  # a later attempt may go on from a checkpoint
        left = median(lengths) - run.seconds
    if left < 0:  # it has outlasted its estimate
        left = math.inf
    left = min([left, *(limit - run.seconds for limit in _limits(view, {TIME}))])
    if left == math.inf:
        return None
    return round(max(0, min(left, (view.plan.settings.timeout or math.inf) - run.seconds)), 1)


def _last_step(run: RunStatus, view: RunView, succeeded: list[RunStatus]) -> float | None:
    if reached := [each.step for each in succeeded if each.step]:
        return median(reached)
    return min(filter(None, [total_steps(run.command), *_limits(view, STEP_NAMES)]), default=None)


def _limits(view: RunView, metrics: frozenset[str] | set[str]) -> list[float]:
    """Lists the values of these metrics at which a stop rule ends the run."""
    rules = view.plan.settings.stop
    return [r["value"] for r in rules if r["metric"] in metrics and ">" in r["comparison"]]


def _until_all_end(pairs: list[tuple[RunStatus, RunView]]) -> float | None:
    """Simulates the waiting runs on as many slots as are busy now, to find when the last ends."""
    live = [(run, view) for run, view in pairs if run.held]
    if any(view.plan.settings.is_search or view.plan.settings.rounds for _, view in live):
        return None  # more runs will be added
    running = [run for run, _ in live if run.state == "running"]
    ends = sorted(run.remaining for run in running if run.remaining is not None)
    if not ends or len(ends) < len(running):
        return None
    lengths = _lengths(pairs)
    is_uniform = len(lengths) > 1 and max(lengths.values()) <= _ALIKE * min(lengths.values())
    usual = median(lengths.values()) if is_uniform else None
    totals = {total_steps(run.command) for run, _ in pairs if run.seconds is not None}
    for run, view in live:
        if run.state == "pending":
            length = lengths.get(_work(view))
            if length is None and usual and total_steps(run.command) in totals:
                length = usual
            if length is None:
                return None
            heapq.heapreplace(ends, ends[0] + length)
    return round(max(ends), 1)


def _lengths(pairs: list[tuple[RunStatus, RunView]]) -> dict[str, float]:
    """Returns the seconds that a whole run of each configuration takes, as far as that is known."""
    seen: dict[str, list[float]] = defaultdict(list)
    for run, view in pairs:
        left = 0 if run.state == "succeeded" else run.remaining
        if run.attempts == 1 and run.seconds is not None and left is not None:
            seen[_work(view)].append(run.seconds + left)
    return {work: median(lengths) for work, lengths in seen.items()}


def _work(view: RunView) -> str:
    """Returns a key that is shared by the runs which should take equally long."""
    return f"{view.run.configuration} {view.run.template or view.plan.settings.command}"
