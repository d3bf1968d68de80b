"""Records where a plan's jobs were sent, and how many of them Slurm took."""

from dataclasses import dataclass
from functools import partial

from cloudrl.core.records import Plan, decode
from cloudrl.core.store.layout import ExperimentStore

_NAME = "slurm.json"


@dataclass(frozen=True)
class Receipt:
    user: str
    cluster: str
    largest_array: int
    time: float  # of its last change
    is_final: bool = False  # Slurm has answered for each array that was sent
    refusal: str | None = None
    sent: int | None = None  # how many of the plan's first jobs Slurm is known to have taken
    full_queue: str | None = None  # the limit that the others have had to wait for

    def has_sent(self, job: int) -> bool:
        if self.sent is None:  # of an earlier version, which sent all or failed
            return self.is_final and not self.refusal
        return job < self.sent

    @classmethod
    def read(cls, records: ExperimentStore, plan: Plan) -> "Receipt | None":
        return records.store.read(records.submission_key(plan.id, _NAME), partial(decode, cls))

    def write(self, records: ExperimentStore, plan: Plan) -> None:
        records.store.write(records.submission_key(plan.id, _NAME), self)
