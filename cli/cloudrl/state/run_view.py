"""Where a run stands, given what the store and its queue say. Pure."""

from dataclasses import dataclass, replace
from functools import cached_property

from cloudrl.core.records import FINISHED, JobState, Mark, Plan, Run, State


@dataclass(frozen=True)
class RunView:
    """One run, as one plan asked for it and as the store and that plan's queue show it."""

    run: Run
    plan: Plan  # the one that asked for it
    attempts: int
    mark: Mark | None  # of the latest attempt
    job: JobState | None
    submission_ended: bool
    cancel_marked: bool

    @classmethod
    def queued(cls, run: Run, plan: Plan) -> "RunView":
        """Views a run as it would stand just after that plan had started."""
        return cls(run, plan, run.after, None, None, submission_ended=False, cancel_marked=False)

    def continued(self, run: Run) -> Run:
        """Gives the run as a new plan must ask for it, to go on with its files."""
        return replace(run, generation=self.run.generation, after=self.attempts)

    @property
    def precedence(self) -> tuple[int, int, bool]:
        """The rank of this plan's word: the last to ask wins, and of two at once the one alive."""
        return self.run.generation, self.run.after, self.held

    @property
    def can_start(self) -> bool:
        return not self.held and self.state not in FINISHED

    @property
    def abandoned(self) -> bool:
        """Whether its job has gone, and left it unfinished through no fault of its own."""
        return not self.held and self.state in ("pending", "interrupted")

    @property
    def begun(self) -> bool:
        """Whether an attempt was made since the plan."""
        return self.attempts > self.run.after

    @property
    def settled(self) -> bool:
        return is_settled(self.run, self.attempts, self.mark)

    @property
    def recorded(self) -> State | None:
        return "failed" if self.mark == "retrying" else self.mark

    @property
    def job_alive(self) -> bool:
        return self.job.alive if self.job else not self.submission_ended

    @property
    def held(self) -> bool:
        """Whether a job is executing it, or is going to."""
        return self.job_alive and self.state in ("pending", "running")

    @cached_property
    def state(self) -> State:
        in_attempt = self.begun and self.recorded == "running"
        if self.settled:
            assert self.recorded
            return self.recorded
        if self.job_alive:
            requeued = self.job is not None and self.job.state == "pending"
            if in_attempt and not requeued:
                return "running"
            return "cancelled" if self.cancel_marked else "pending"
        if self.cancel_marked:
            return "cancelled"
        if self.begun and self.recorded and not in_attempt:
            return self.recorded
        if self.job:
            return self.job.state
        return "interrupted" if in_attempt else "pending"


def is_settled(run: Run, attempts: int, mark: Mark | None) -> bool:
    """Whether the runner has had the last word, so that its job no longer matters."""
    is_last_word = mark in ("failed", "timed_out", "cancelled")
    return mark in FINISHED or (is_last_word and attempts > run.after)
