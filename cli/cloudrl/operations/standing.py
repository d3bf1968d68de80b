"""Where a run stands, given what the store and its queue say. Pure."""

from dataclasses import dataclass, replace

from cloudrl.store.records import JobState, Plan, Run, State


@dataclass(frozen=True)
class Standing:
    run: Run
    plan: Plan  # the submission that asked for it
    attempts: int
    recorded: State | None  # the latest attempt's state in the store
    job: JobState | None
    submission_ended: bool
    cancel_marked: bool

    @classmethod
    def queued(cls, run: Run, plan: Plan) -> "Standing":
        """As it would stand just after that submission."""
        return cls(run, plan, run.after, None, None, submission_ended=False, cancel_marked=False)

    def continued(self, run: Run) -> Run:
        """The run as a new submission must ask for it, to go on with its files."""
        return replace(run, generation=self.run.generation, after=self.attempts)

    @property
    def can_start(self) -> bool:
        return not self.held and self.state != "succeeded"

    @property
    def begun(self) -> bool:
        """Whether an attempt was made since the submission."""
        return self.attempts > self.run.after

    @property
    def settled(self) -> bool:
        return is_settled(self.run, self.plan, self.attempts, self.recorded)

    @property
    def job_alive(self) -> bool:
        return self.job.alive if self.job else not self.submission_ended

    @property
    def held(self) -> bool:
        """Whether a job is making it, or is going to."""
        return self.job_alive and self.state in ("pending", "running")

    @property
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


def is_settled(run: Run, plan: Plan, attempts: int, recorded: State | None) -> bool:
    """Whether the runner has had the last word, so that its job no longer matters."""
    tries = attempts - run.after
    if recorded == "failed":
        return tries > plan.settings.retries
    return recorded == "succeeded" or (tries > 0 and recorded in ("timed_out", "cancelled"))
