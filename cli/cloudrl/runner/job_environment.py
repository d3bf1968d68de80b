"""Tells a runner where it is: which job of which plan, on which try, under which scheduler."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from cloudrl.core.aws import AwsNotSetUp
from cloudrl.core.exit_codes import CANNOT_WORK, RUN_FAILED, TRY_AGAIN
from cloudrl.core.nodes import Invitation
from cloudrl.core.records import FINISHED, AttemptReport, Plan, Run, Settings, State, decode
from cloudrl.core.shares import gpus_for
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Store
from cloudrl.runner.shutdown import Shutdown

if TYPE_CHECKING:
    from cloudrl.runner.process.launch import Launch

# It imports from where this process does, which may be a zip file.
_AGENT = (
    "import json, os, sys; sys.path[:] = sys.argv[1:]; from cloudrl.runner.worker import main; "
    "sys.exit(main(json.loads(os.environ.pop('CLOUDRL_JOB'))))"
)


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
    runner: str | None = None  # where a bootstrap fetches the runner
    node: int = 0  # of a run that spans machines
    invitation: list[Any] | None = None  # in an agent that the lead started

    owns_gpus: ClassVar[bool] = False  # no other job can use the GPUs that it sees
    timeout_spans_tries: ClassVar[bool] = False  # interrupted attempts count towards the timeout
    replaces_nodes: ClassVar[bool] = False  # it tries a job again whose run has lost a node
    arrival_timeout: ClassVar[float] = 50  # seconds for which a run waits for its nodes

    @classmethod
    def describe(cls, records: ExperimentStore, plan: Plan, **fields: Any) -> dict[str, Any]:
        """Returns the environment of one of a plan's jobs as JSON data, for `read`."""
        where = (records.store.url, records.project, records.name, plan.id)
        return cls(*where, **{"name": plan.id, **fields}).described()

    def described(self, **changes: Any) -> dict[str, Any]:
        name = f"{type(self).__module__}:{type(self).__name__}"
        return {"environment": name, **vars(replace(self, **changes))}

    @staticmethod
    def read(described: dict[str, Any]) -> JobEnvironment:
        """Builds the environment that a queue described, and adds what its scheduler says."""
        module, name = described["environment"].split(":")
        kind: type[JobEnvironment] = getattr(importlib.import_module(module), name)
        found = decode(kind, described)
        return found.as_invited() if found.invitation else found.with_scheduler_variables()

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

    def wrap(self, launch: Launch, settings: Settings, run: Run) -> Launch:
        """Puts a command inside its image, on a queue whose runner stays outside of that."""
        return launch

    def address(self) -> str:
        """Returns the address at which a run's other nodes can reach this one."""
        return "127.0.0.1"

    def start_nodes(
        self, invitation: Invitation, settings: Settings
    ) -> list[subprocess.Popen[bytes]]:
        """Starts an agent for each node, and returns the processes that last as long as they do.

        By default this machine stands in for all the nodes, and divides the run's GPUs among them.
        """
        given = list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))
        agents = []
        for node in range(settings.node_count):
            numbers = gpus_for(node, settings.gpus) if settings.gpus else []
            names = ",".join(given[n % len(given)] if given else str(n) for n in numbers)
            variables = {"CUDA_VISIBLE_DEVICES": names} if names else {}
            agents.append(self.start_agent(invitation, node, variables))
        return agents

    def start_agent(
        self, invitation: Invitation, node: int, variables: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        """Starts one node's agent on this machine."""
        job = json.dumps(self.described(node=node, invitation=invitation))
        return subprocess.Popen(
            [sys.executable, "-c", _AGENT, *sys.path],
            env={**os.environ, **variables, "CLOUDRL_JOB": job},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def as_invited(self) -> JobEnvironment:
        """Returns an agent's copy of its lead's environment, with what differs on its node."""
        return self

    def invitations(self, shutdown: Shutdown) -> Iterable[Invitation]:
        """Yields the attempts that an agent serves. One that the scheduler starts awaits them."""
        return [Invitation(*self.invitation)] if self.invitation else []

    def why_absent(self, node: int) -> str | None:
        """Returns why a node will never arrive, if the scheduler knows. It is asked very often."""
        return None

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
