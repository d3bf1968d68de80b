"""Records the outcome of an attempt that ended on a full disk, from the command line's side."""

from cloudrl.model.records import Plan, Run
from cloudrl.queues.secrets import secret_values
from cloudrl.runner.salvage import salvage
from cloudrl.runner.secrets import Secrets
from cloudrl.store.layout import ExperimentStore


def record_outcome(records: ExperimentStore, plan: Plan, run: Run, attempt: int) -> None:
    salvage(records, run, attempt, Secrets(secret_values(plan.settings).values()))
