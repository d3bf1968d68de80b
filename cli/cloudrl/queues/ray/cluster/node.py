"""The runner of one run, on the node that Ray chose for it."""

from __future__ import annotations

import os
import socket
import sys
from dataclasses import replace
from typing import Any

from cloudrl.errors import CloudrlError
from cloudrl.model.programs import search_path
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
            report = execute(_with_secrets(job), job.plan.runs[task["index"]])
    except (CloudrlError, OSError) as error:
        print(f"cloudrl: on the node {socket.gethostname()}: {error}")
        return 1
    if report and report.state != "interrupted" and not report.retrying:
        return 0
    return INTERRUPTED if shutdown.reason else NOT_OURS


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
