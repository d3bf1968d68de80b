"""Tells a runner where it is: which job of which plan, on which try, under which scheduler."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from cloudrl.core.aws import AwsNotSetUp
from cloudrl.core.exit_codes import CANNOT_WORK, RUN_FAILED, TRY_AGAIN
from cloudrl.core.records import FINISHED, AttemptReport, Plan, Run, State, decode
from cloudrl.core.shares import gpus_for
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Store
from cloudrl.runner.shutdown import Shutdown


@dataclass(frozen=True)
class JobEnvironment:
    """Everything that a runner knows of its job before it has read the plan.

    A queue describes it with `job_variable`. One whose scheduler has variables, signals or exit
    codes of its own gives a subclass, which must ship to workers.
    """

    store: str
    project: str
    experiment: str
    plan: str  # its id
    name: str  # by which claims know the job; it is the same on every try
    index: int = 0  # among the plan's jobs
    job_try: int = 1  # it rises when the queue replaces a lost host
    pack: int = 1  # how many of its runs go side by side
    root: str | None = None  # the project's own folder, on machines that have it
    key: str | None = None  # opens the plan's sealed secrets

    owns_gpus: ClassVar[bool] = False  # no other job can use the GPUs that it sees
    timeout_spans_tries: ClassVar[bool] = False  # interrupted attempts count towards the timeout

    @classmethod
    def describe(cls, records: ExperimentStore, plan: Plan, **fields: Any) -> dict[str, Any]:
        """Returns the environment of one of a plan's jobs as JSON data, for `read`."""
        where = (records.store.url, records.project, records.name, plan.id)
        environment = cls(*where, **{"name": plan.id, **fields})
        return {"environment": f"{cls.__module__}:{cls.__name__}", **vars(environment)}

    @staticmethod
    def read(described: dict[str, Any]) -> JobEnvironment:
        """Builds the environment that a queue described, and adds what its scheduler says."""
        module, name = described["environment"].split(":")
        kind: type[JobEnvironment] = getattr(importlib.import_module(module), name)
        return decode(kind, described).with_scheduler_variables()

    def open_store(self) -> ExperimentStore:
        return ExperimentStore(Store(self.store), self.project, self.experiment)

    def with_scheduler_variables(self) -> JobEnvironment:
        """Returns a copy with the fields that only the scheduler knows, such as an array index."""
        return self

    def begin(self) -> None:
        """Prepares the job's first process. Raises CloudrlError if the job must not run."""

    def listen_for_shutdown(self) -> Shutdown:
        """Installs the signal handlers of one runner."""
        return Shutdown.listen("cloudrl was stopped")

    def prepare(self, plan: Plan) -> Plan:
        """Sets the variables that runs inherit here, and returns the plan as it applies here."""
        return plan

    def gpu_names(self, numbers: list[int]) -> list[str]:
        """Returns the names by which CUDA knows these GPUs of the job, which count from 0."""
        return list(map(str, numbers))

    def runs(self, plan: Plan, position: int) -> Iterable[Run]:
        """Yields the runs for the runner at this position in the pack, and gives it its GPUs."""
        pack, gpus = plan.jobs[self.index], plan.settings.gpus
        if position >= len(pack):  # the last pack may be short
            return
        if gpus and len(pack) > 1:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpu_names(gpus_for(position, gpus)))
        run = plan.runs[pack[position]]
        print(f"cloudrl logs {self.experiment} {run.id}  # shows this run", flush=True)
        yield run

    def tell_outcome(self, report: AttemptReport | None, was_stopped: bool) -> int:
        """Tells the queue how a run ended, and returns the exit code. No report means no claim."""
        if report is None:
            print("cloudrl: nothing to do; the run has ended, is cancelled, or another job has it")
            return TRY_AGAIN if was_stopped else 0
        print(*report.last_lines, f"cloudrl: {report.state} {report.reason or ''}", sep="\n")
        return exit_code_for(None if report.retrying else report.state)

    def tell_error(self, error: Exception) -> int:
        """Tells the queue why the runner gives up, and returns the exit code."""
        print(f"cloudrl: {error}", file=sys.stderr)
        # The credentials worked for the bootstrap, so their failure is the host's.
        is_passing = isinstance(error, AwsNotSetUp) or getattr(error, "transient", False)
        return TRY_AGAIN if is_passing else CANNOT_WORK

    def end(self, exit_code: int) -> None:
        """Acts on the job's exit code, once all of its runners have ended."""


def exit_code_for(state: State | None) -> int:
    """Returns a job's exit code for its run's state, which is None if the run has not ended."""
    if state in (None, "interrupted"):
        return TRY_AGAIN
    return 0 if state in FINISHED else RUN_FAILED
