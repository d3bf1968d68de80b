"""Applies `--fail-fast` to any policy's decision."""

from collections.abc import Sequence
from dataclasses import replace

from cloudrl.control.policies.base import Decision
from cloudrl.spec.labels import SHORT_ID
from cloudrl.state.run_view import RunView


def failing_fast(decision: Decision, runs: Sequence[RunView], since: float) -> Decision:
    """Stops the rest of a plan that was made with `fail_fast`, once one of its runs has failed.

    Plans from before `since` do not count: their failures are what the request is there to mend.
    """
    reasons = {
        view.plan.id: f"--fail-fast: run {view.run.id[:SHORT_ID]} {view.state}".replace("_", " ")
        for view in reversed(runs)
        if view.plan.queue.get("fail_fast") and view.plan.created >= since
        if view.state in ("failed", "timed_out")
    }
    stop = {
        view.run.id: reasons[view.plan.id]
        for view in runs
        if view.plan.id in reasons and (view.held or view.abandoned)
    }
    start = [run for run in decision.start if run.id not in stop]
    return replace(decision, start=start, stop={**decision.stop, **stop})
