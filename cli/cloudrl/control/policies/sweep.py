"""The policy for a fixed list of runs, such as a grid of seeds or an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cloudrl.control.policies.base import Decision, Policy
from cloudrl.core.records import Run
from cloudrl.state.run_view import RunView


@dataclass(frozen=True)
class Sweep(Policy):
    """Starts what was planned, and takes over any run that another command abandons."""

    asked: Sequence[Run]
    planned: Sequence[Run]  # each with the attempts that planning saw

    def decide(self, runs: Sequence[RunView]) -> Decision:
        views = {view.run.id: view for view in runs}
        start = {run.id: run for run in self.planned if _is_still_due(run, views.get(run.id))}
        for run in self.asked:
            if (view := views.get(run.id)) and view.abandoned and run.id not in start:
                stored = replace(
                    run, checkpoint=view.run.checkpoint, companions=view.run.companions
                )
                start[run.id] = view.continued(stored)
        return Decision(list(start.values()))


def _is_still_due(run: Run, view: RunView | None) -> bool:
    """Tells whether nobody has taken the run up since it was planned."""
    if view is None or view.run.generation < run.generation:
        return True
    return view.can_start and (view.run.generation, view.attempts) == (run.generation, run.after)
