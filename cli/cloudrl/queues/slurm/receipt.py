"""The record of where a plan's jobs were sent, and how that went."""

from dataclasses import dataclass
from functools import partial

from cloudrl.model.records import Plan, decode
from cloudrl.store.layout import ExperimentStore

_NAME = "slurm.json"


@dataclass(frozen=True)
class Receipt:
    user: str
    cluster: str
    largest_array: int
    time: float  # of the sending's start, and then of its end
    is_final: bool = False  # Slurm has answered for each array
    refusal: str | None = None

    @classmethod
    def read(cls, records: ExperimentStore, plan: Plan) -> "Receipt | None":
        return records.store.read(records.submission_key(plan.id, _NAME), partial(decode, cls))

    def write(self, records: ExperimentStore, plan: Plan) -> None:
        records.store.write(records.submission_key(plan.id, _NAME), self)
