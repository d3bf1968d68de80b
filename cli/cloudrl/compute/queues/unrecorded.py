"""Records the outcome of an attempt that ended on a full disk, once there is room again."""

from cloudrl.compute.queues.secrets import secret_values
from cloudrl.core.records import Plan, Run
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.runner.salvage import salvage
from cloudrl.runner.secrets import Secrets


def record_outcome(records: ExperimentStore, plan: Plan, run: Run, attempt: int) -> None:
    salvage(records, run, attempt, Secrets(secret_values(plan.settings).values()))
