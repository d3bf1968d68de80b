"""Checks that a Ray node has room for a run and reaches the store, and executes the run there."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from cloudrl.compute.queues.bootstrap import cannot_reach
from cloudrl.compute.queues.sealing import unsealed
from cloudrl.core.errors import CloudrlError
from cloudrl.core.programs import search_path
from cloudrl.core.records import AttemptReport, Plan, Run, Settings
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.runner.job_environment import JobEnvironment
from cloudrl.runner.shutdown import Shutdown

# Exit codes. With 0 the store has the outcome, and with any other the last line has the cause.
INTERRUPTED = 75
NOT_OURS = 76

AUTOSCALER_TIMEOUT = 1800  # how long runs that fit no node wait for one


class RayEnvironment(JobEnvironment):
    def listen_for_shutdown(self) -> Shutdown:
        return Shutdown.listen("its node told it to stop", lifeline=sys.stdin.fileno())

    def prepare(self, plan: Plan) -> Plan:
        settings = plan.settings
        os.environ.update(unsealed(self))
        os.environ["PATH"] = search_path(dict(os.environ))
        if not settings.gpus:  # Ray leaves the node's GPUs in sight of such a task
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        for name in settings.secrets:
            if not os.environ.get(name):
                raise CloudrlError(
                    f"The secret {name} is not set. Export it before `ray start` on every node."
                )
        # A run can read these whether it asked or not, so they are hidden too.
        hidden = [*settings.secrets, "WANDB_API_KEY", "RAY_AUTH_TOKEN"]
        return replace(plan, settings=replace(settings, secrets=hidden))

    def runs(self, plan: Plan, position: int) -> Iterable[Run]:
        return [plan.runs[index] for index in plan.jobs[self.index]]

    def tell_outcome(self, report: AttemptReport | None, was_stopped: bool) -> int:
        if report and report.state != "interrupted" and not report.retrying:
            return 0
        return INTERRUPTED if was_stopped else NOT_OURS

    def tell_error(self, error: Exception) -> int:
        print(f"cloudrl: on the node {socket.gethostname()}: {error}")
        return 1


def reach(job: dict[str, Any]) -> tuple[ExperimentStore, Plan]:
    """Opens the store, and checks that it has the plan and can be written. Exits if not."""
    environment = JobEnvironment.read(job)
    try:
        records = environment.open_store()
        plan = records.plan(environment.plan)
        if plan is None:
            raise CloudrlError("what is there is not what was submitted to")
        records.backend.write(records.submission_key(plan.id, "reached"), b"")
    except (CloudrlError, OSError) as error:
        sys.exit(cannot_reach(environment.store, error))
    return records, plan


def probe(job: dict[str, Any]) -> None:
    """Exits with the cause if this node cannot reach the store."""
    reach(job)


def needs(settings: Settings) -> dict[str, float]:
    """Returns a run's resources in Ray's names and units."""
    return {
        "CPU": settings.cpus or 1,
        "GPU": settings.gpus or 0,
        "memory": (settings.memory or 0) * 2**20,
    }


def fits(settings: Settings, node: dict[str, float]) -> bool:
    return all(node.get(name, 0) >= amount for name, amount in needs(settings).items())


def why_none_fits(settings: Settings, nodes: list[dict[str, float]]) -> str | None:
    """Returns why no node could hold a run even if it were idle, or None if one could."""
    if any(fits(settings, node) for node in nodes):
        return None
    kinds = "; ".join(sorted({_in_words(node) for node in nodes})[:5])
    return f"no node has {_in_words(needs(settings))} (they have {kinds})"


def _in_words(amounts: dict[str, float]) -> str:
    words = [f"{amounts.get('CPU', 0):g} CPUs"]
    if amounts.get("GPU"):
        words.append(f"{amounts['GPU']:g} GPUs")
    if amounts.get("memory"):
        words.append(f"{amounts['memory'] / 2**30:.4g} GiB")
    return ", ".join(words)
