"""What a Ray task does on its node: execute one run, or check that the store is in reach."""

from __future__ import annotations

import os
import socket
import sys
from dataclasses import replace
from typing import Any

from cloudrl.compute.queues.bootstrap import cannot_reach
from cloudrl.compute.queues.sealing import unsealed
from cloudrl.core.errors import CloudrlError
from cloudrl.core.programs import search_path
from cloudrl.core.records import Plan
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Store
from cloudrl.runner.claims import execute
from cloudrl.runner.job import Job, open_job
from cloudrl.runner.shutdown import Shutdown

# Exit codes. With 0 the store has the outcome, and with any other the last line has the cause.
INTERRUPTED = 75
NOT_OURS = 76


def main(task: dict[str, Any]) -> int:
    shutdown = Shutdown("its node told it to stop", lifeline=sys.stdin.fileno())
    os.environ["PATH"] = search_path(dict(os.environ))
    where = (task[key] for key in ("store", "project", "experiment", "id"))
    try:
        with open_job(*where, shutdown=shutdown, name=task["name"], job_try=task["try"]) as job:
            if not job.plan.settings.gpus:  # Ray leaves the node's GPUs in sight of such a task
                os.environ["CUDA_VISIBLE_DEVICES"] = ""
            os.environ.update(job.retry(lambda: unsealed(task)))
            report = execute(_with_secrets(job), job.plan.runs[task["index"]])
    except (CloudrlError, OSError) as error:
        print(f"cloudrl: on the node {socket.gethostname()}: {error}")
        return 1
    if report and report.state != "interrupted" and not report.retrying:
        return 0
    return INTERRUPTED if shutdown.reason else NOT_OURS


def reach(job: dict[str, Any]) -> tuple[ExperimentStore, Plan]:
    """Opens the submitter's store, not merely one with its name, to write. Exits if it cannot."""
    try:
        records = ExperimentStore(Store(job["store"]), job["project"], job["experiment"])
        plan = records.plan(job["id"])
        if plan is None:
            raise CloudrlError("what is there is not what was submitted to")
        records.backend.write(records.submission_key(plan.id, "reached"), b"")
    except (CloudrlError, OSError) as error:
        sys.exit(cannot_reach(job["store"], error))
    return records, plan


def probe(job: dict[str, Any]) -> None:
    reach(job)


def _with_secrets(job: Job) -> Job:
    settings = job.plan.settings
    for name in settings.secrets:
        if not os.environ.get(name):
            raise CloudrlError(
                f"The secret {name} is not set. Export it before `ray start` on every node."
            )
    # A run can read these whether it asked or not, so they are hidden too.
    hidden = replace(settings, secrets=[*settings.secrets, "WANDB_API_KEY", "RAY_AUTH_TOKEN"])
    return replace(job, plan=replace(job.plan, settings=hidden))
