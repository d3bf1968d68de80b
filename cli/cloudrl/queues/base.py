"""What every queue does."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from cloudrl.model.records import JobState, Plan, Run, Settings
from cloudrl.store.layout import ExperimentStore


@dataclass(frozen=True)
class Poll:
    """A submission's jobs. A run with no entry is in good hands until they have all ended."""

    ended: bool
    jobs: dict[str, JobState] = field(default_factory=dict)  # by run key


class Launch(Protocol):
    """This process's part in a submission that it started."""

    @property
    def started(self) -> set[str]:
        """The ids of the runs that it has set going."""

    def wait(self, seconds: float) -> bool:
        """Wait at most this long. True once nothing depends on this process any more."""

    def close(self) -> None:
        """Stop whatever depends on this process, and wait until it has stopped."""


class Queue(Protocol):
    description: dict[str, Any]  # stored in each plan; `open_queue` makes the queue from it
    remote: bool

    def resolve(self, settings: Settings) -> Settings:
        """Fill in this queue's defaults, and refuse what it cannot run."""

    def check(self, settings: Settings, count: int) -> None:
        """Refuse this many runs if they would be accepted and never start."""

    def hourly(self, settings: Settings, count: int) -> list[float] | None:
        """USD for one of their jobs, at least and at most. None if there is no price to know."""

    def jobs(self, settings: Settings, count: int) -> list[list[int]]:
        """Which of them go together in a job."""

    def requests(self, records: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        """What `launch` would send to a scheduler."""

    def launch(self, records: ExperimentStore, plan: Plan, lock: int) -> Launch:
        """`lock` is the descriptor that shows the submitter to be alive."""

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        """`runs` are those whose fate the store does not tell."""

    def cancel(self, records: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        """End the jobs of these runs, or of all. Their cancel markers are written already."""

    def release(self, plan: Plan) -> None:
        """Remove what was made for a submission whose jobs have ended."""

    def job_log(self, job: JobState) -> Iterator[str]:
        """What a job printed itself, for when its runner never started."""
