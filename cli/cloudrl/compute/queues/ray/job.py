"""Builds the request for a plan's Ray job, and tells what the job's end means for its runs."""

import json
import shlex
from typing import Any

from cloudrl.compute.queues.bundle import bootstrap_command, job_variable
from cloudrl.compute.queues.ray.cluster.node import RayEnvironment
from cloudrl.core.records import JobState, Plan
from cloudrl.core.store.layout import ExperimentStore

_DRIVER = "cloudrl.compute.queues.ray.cluster.driver:main"
FORGOTTEN = JobState("interrupted", "the cluster does not know its job; it may have been restarted")
_ERROR_PREFIX = "cloudrl: "
_NO_RAY = (
    "no Python on the PATH of the head node has Ray. Activate its environment before starting Ray."
)


def job_name(plan: Plan) -> str:
    """Names a plan's job. Ray takes a name only once, so no request can start it twice."""
    return f"cloudrl-{plan.id}"


def job_request(records: ExperimentStore, plan: Plan, key: str | None = None) -> dict[str, Any]:
    """Builds the request that submits a plan's job. `key` opens its sealed secrets."""
    job = job_variable(records, plan, RayEnvironment, name=job_name(plan), key=key)
    job["entry"] = _DRIVER
    command = bootstrap_command("python python3", "ray", _NO_RAY)
    return {
        "submission_id": job_name(plan),
        "entrypoint": shlex.join(command),  # a shell reads this
        # Ray would expand a $NAME in the store's path.
        "runtime_env": {"env_vars": {"CLOUDRL_JOB": json.dumps(job).replace("$", "\\u0024")}},
        "metadata": {"project": records.project, "experiment": records.name},
    }


def final_state(job: dict[str, Any]) -> JobState | None:
    """Returns the state of the runs that a job left unfinished, or None while the job lives."""
    if job["status"] in ("PENDING", "RUNNING"):
        return None
    if job["status"] == "STOPPED":
        return JobState("cancelled", "its job was stopped in Ray")
    lines = (job.get("message") or "").strip().splitlines() or ["no reason given"]
    if (job.get("driver_exit_code") or 0) not in range(1, 128):  # it did not end by itself
        return JobState("interrupted", f"its Ray job was lost: {lines[0]}")
    ours = [line.removeprefix(_ERROR_PREFIX) for line in lines if line.startswith(_ERROR_PREFIX)]
    if ours:
        return JobState("failed", ours[-1])
    return JobState("failed", "its Ray job failed", log={"stream": job["submission_id"]})
