"""A submission on Ray is one job, whose driver on the head node gives each run a task.

A cancel is left to the markers, since Ray's own stop would allow no grace period.
"""

import json
import logging
import math
import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from cloudrl.compute.queues.base import (
    DEFAULT_TIMEOUT,
    Capabilities,
    Handle,
    Layout,
    Poll,
    Queue,
    UnreachableJobs,
)
from cloudrl.compute.queues.bundle import bootstrap_command, job_variable, runner_bundle
from cloudrl.compute.queues.plan_lock import is_present
from cloudrl.compute.queues.ray.address import HOW, dashboard_url
from cloudrl.compute.queues.ray.cluster.heartbeat import Heartbeat
from cloudrl.compute.queues.ray.cluster.node import (
    AUTOSCALER_TIMEOUT,
    RayEnvironment,
    why_none_fits,
)
from cloudrl.compute.queues.ray.dashboard import Dashboard, RayError
from cloudrl.compute.queues.sealing import seal, sealed_key
from cloudrl.compute.queues.secrets import typed_values
from cloudrl.core.aws import RegionChoice
from cloudrl.core.errors import Refused
from cloudrl.core.records import JobState, Plan, Run, Settings
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.keys import Section, key
from cloudrl.spec.types import Word

log = logging.getLogger(__name__)

_HEARTBEAT_TIMEOUT = 45  # of a driver that lives
_SMALLEST_SHARE = 0.0001
_DRIVER = "cloudrl.compute.queues.ray.cluster.driver:main"
_FORGOTTEN = JobState(
    "interrupted", "the cluster does not know its job; it may have been restarted"
)
_ERROR_PREFIX = "cloudrl: "
_NO_RAY = (
    "no Python on the PATH of the head node has Ray. Activate its environment before starting Ray."
)


class RayOptions(Section):
    ray_address: Word | None = key(
        None,
        "Ray's dashboard.  [default: $RAY_API_SERVER_ADDRESS, else $RAY_ADDRESS]",
        "URL",
        selects_queue=True,
        on_resume=True,
    )


class RayQueue(Queue):
    can = Capabilities(remote=True, environment="node", passes_secrets=False, cost="unknown")
    Options = RayOptions

    def __init__(self, description: dict[str, Any], root: Path) -> None:
        super().__init__(description, root)
        self._dashboard = Dashboard(description["address"])
        self._unreachable = UnreachableJobs("its cluster does not answer", "If the cluster is gone")

    @classmethod
    def find(
        cls, description: dict[str, Any], experiment: Experiment, root: Path, region: RegionChoice
    ) -> Queue:
        address = dashboard_url(RayOptions.of(experiment).ray_address)
        return cls(description | {"address": address}, root)

    def resolve(self, settings: Settings) -> Settings:
        if not settings.code:
            raise Refused("Ray runs no image, so its runs need the code. Leave out --no-code.")
        cpus = settings.cpus or 1
        if min(cpus, settings.gpus or 1) < _SMALLEST_SHARE:
            raise Refused(f"Ray gives no share of a CPU or GPU below {_SMALLEST_SHARE}. Raise it.")
        if settings.gpu_memory:
            log.warning("Ray places runs by their count of GPUs, so --gpu-memory is not checked.")
        if settings.wandb_key_file:
            log.warning("The W&B key file is not sent to Ray, whose nodes use their own login.")
        return replace(
            settings,
            cpus=math.ceil(cpus) if cpus > 1 else cpus,  # Ray shares out one CPU, and no more
            timeout=settings.timeout or DEFAULT_TIMEOUT,
        )

    def layout(self, settings: Settings, count: int) -> Layout:
        try:
            self._dashboard.version()
            nodes = self._dashboard.nodes()
            why = why_none_fits(settings, [node["resources_total"] for node in nodes])
            if why and not self._may_grow(nodes):
                raise Refused(f"On {self._dashboard.url}, {why}. Ask for less, or add a node.")
        except RayError as error:
            fix = "" if error.status in (401, 403) else f" {HOW}"
            raise Refused(f"{error}.{fix}") from error
        if why:
            minutes = AUTOSCALER_TIMEOUT // 60
            log.warning("Just now %s. Runs wait %d minutes for the autoscaler.", why, minutes)
        return Layout.job_each(count)

    def preview(self, records: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        operation = f"POST {self._dashboard.url}/api/jobs/"
        return [{"operation": operation, "request": _job_request(records, plan)}]

    def start(self, records: ExperimentStore, plan: Plan, lock: int) -> Handle:
        records.backend.write(*runner_bundle())
        typed = typed_values(plan.settings.typed_secrets)  # the nodes have the declared ones
        key = seal(records, plan.id, typed, is_private=False) if typed else None
        try:
            self._dashboard.submit(_job_request(records, plan, key))
        except RayError as error:
            if error.status and error.status <= 500:  # else the job may exist, and is looked for
                unsent = JobState("interrupted", f"Ray did not take its job: {error}")
                records.close(plan.id, {run.key: unsent for run in plan.runs})
            raise
        return Handle({run.id for run in plan.runs})

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        if not runs:
            return Poll(ended=True)
        beat = Heartbeat.read(records, plan.id) or Heartbeat(plan.created)
        if beat.ended:
            return Poll(True, beat.jobs)
        # Where the dashboard is out of reach, or is another cluster's, the store still tells.
        is_alive = time.time() - beat.time < _HEARTBEAT_TIMEOUT or is_present(records, plan)
        waiting = JobState("running", beat.waiting or "Ray is starting its job")
        try:
            job = self._dashboard.job(_job_name(plan))
        except RayError as error:
            if not is_alive:
                return self._unreachable.poll(records, plan, runs, error, beat.jobs)
            job = None
        end = _final_state(job) if job else None if is_alive else _FORGOTTEN
        if end:  # its last heartbeat may have come since
            beat = Heartbeat.read(records, plan.id) or beat
        return Poll(bool(end), {run.key: beat.jobs.get(run.key, end or waiting) for run in runs})

    def release_stored(self, records: ExperimentStore, plan: Plan) -> None:
        if plan.settings.typed_secrets:
            records.backend.delete([sealed_key(records, plan.id)])

    def diagnose(self, settings: Settings) -> str:
        return (
            f"{self._dashboard.url} answers, and {super().diagnose(settings)}. "
            "Its nodes check the store and their secrets when you submit."
        )

    def job_log(self, job: JobState) -> Iterator[str]:
        return iter(self._dashboard.log(job.log["stream"]).splitlines() if job.log else ())

    def _may_grow(self, nodes: list[dict[str, Any]]) -> bool:
        """Tells whether an autoscaler may add nodes. Those started by hand are of type node_ID."""
        on_kubernetes = any("ray.io/node-group" in (node.get("labels") or ()) for node in nodes)
        return on_kubernetes or any(
            not name.startswith("node_") for name in self._dashboard.node_types()
        )


def _job_name(plan: Plan) -> str:
    """Names a plan's job. Ray takes a name only once, so no request can start it twice."""
    return f"cloudrl-{plan.id}"


def _job_request(records: ExperimentStore, plan: Plan, key: str | None = None) -> dict[str, Any]:
    """Builds the request that submits a plan's job. `key` opens its sealed secrets."""
    job = job_variable(records, plan, RayEnvironment, name=_job_name(plan), key=key)
    job["entry"] = _DRIVER
    command = bootstrap_command("python python3", "ray", _NO_RAY)
    return {
        "submission_id": _job_name(plan),
        "entrypoint": shlex.join(command),  # a shell reads this
        # Ray would expand a $NAME in the store's path.
        "runtime_env": {"env_vars": {"CLOUDRL_JOB": json.dumps(job).replace("$", "\\u0024")}},
        "metadata": {"project": records.project, "experiment": records.name},
    }


def _final_state(job: dict[str, Any]) -> JobState | None:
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
