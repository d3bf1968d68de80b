"""Policies tell the drive loop which runs to start and stop, from the state of the runs alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from cloudrl.core.records import Run
from cloudrl.spec.labels import SHORT_ID
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status


@dataclass(frozen=True)
class Decision:
    """What to do now. The loop starts no run twice and stops none twice, so it may be repeated."""

    start: Sequence[Run] = ()
    stop: Mapping[str, str] = field(default_factory=dict)  # run id -> the reason
    done: bool = False  # wait no longer for jobs that can go on alone
    waits: bool = False  # for runs that another command is about to start
    again: bool = False  # `start` may restart runs, as the policy sets its own limit to that


class Policy(Protocol):
    def decide(self, runs: Sequence[RunView]) -> Decision:
        """Decides from those of the submission's runs that the store knows."""


class Course(Policy, Protocol):
    """A policy that adds runs of its own as results come in. It sees all the experiment's runs."""

    def prospects(self) -> list[Run]:
        """Lists what it may yet start, for an estimate of the cost."""

    def first_runs(self) -> list[Run]:
        """Lists what it would start now, for a dry run."""

    def begin(self) -> None:
        """Stores its plan, so that any machine can take it up."""

    def describe(self, status: Status, is_final: bool) -> Status:
        """Adds to a status what it knows."""


@dataclass(frozen=True)
class Finish:
    """Starts what was planned, and takes over any run that another command abandons."""

    asked: Sequence[Run]
    planned: Sequence[Run]  # each with the attempts that planning saw
    wait: bool = True

    def decide(self, runs: Sequence[RunView]) -> Decision:
        views = {view.run.id: view for view in runs}
        start = {run.id: run for run in self.planned if _is_still_due(run, views.get(run.id))}
        for run in self.asked:
            if (view := views.get(run.id)) and view.abandoned and run.id not in start:
                stored = replace(
                    run, checkpoint=view.run.checkpoint, companions=view.run.companions
                )
                start[run.id] = view.continued(stored)
        return Decision(list(start.values()), done=not self.wait)


@dataclass(frozen=True)
class FailFast:
    """Stops the rest of a plan made with `fail_fast`, once one of its runs has failed."""

    inner: Policy
    since: float  # an older plan's failure is what this command is there to make good

    def decide(self, runs: Sequence[RunView]) -> Decision:
        reasons = {
            view.plan.id: f"--fail-fast: run {view.run.id[:SHORT_ID]} {view.state}".replace(
                "_", " "
            )
            for view in reversed(runs)
            if view.plan.queue.get("fail_fast") and view.plan.created >= self.since
            if view.state in ("failed", "timed_out")
        }
        stop = {
            view.run.id: reasons[view.plan.id]
            for view in runs
            if view.plan.id in reasons and (view.held or view.abandoned)
        }
        decision = self.inner.decide(runs)
        start = [run for run in decision.start if run.id not in stop]
        return replace(decision, start=start, stop={**decision.stop, **stop})


def _is_still_due(run: Run, view: RunView | None) -> bool:
    """Tells whether nobody has taken the run up since it was planned."""
    if view is None or view.run.generation < run.generation:
        return True
    return view.can_start and (view.run.generation, view.attempts) == (run.generation, run.after)
