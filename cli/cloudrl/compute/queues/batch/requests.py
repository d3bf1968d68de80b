"""Builds the SubmitJob requests of a plan and of a controller, as pure functions."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cloudrl.compute.aws.stack import StackQueue
from cloudrl.compute.queues.base import DEFAULT_TIMEOUT
from cloudrl.compute.queues.batch.definitions import EVERY_NODE, resource_requirements
from cloudrl.compute.queues.batch.fleet import Host
from cloudrl.compute.queues.batch.gang_node import GangEnvironment
from cloudrl.compute.queues.batch.node import BatchEnvironment
from cloudrl.compute.queues.bundle import job_variable, runner_bundle
from cloudrl.compute.queues.hosting import PROGRAM, ControllerJob
from cloudrl.compute.queues.packing import needs
from cloudrl.core.errors import Refused
from cloudrl.core.exit_codes import CANNOT_WORK, RUN_FAILED
from cloudrl.core.records import Plan, Settings
from cloudrl.core.store.layout import ExperimentStore

LARGEST_ARRAY = 10_000
DEFAULT_MEMORY = 2048
SET_UP_AND_UPLOAD = 1800  # allowed for each of the runner's tries, beyond the command's own time
FETCH_TRIES = 30  # of the runner, which a whole array asks S3 for at once
NO_SUCH_COMMAND = 127  # the shell's, and the bootstrap's for an image with no Python
CONTROLLER_VARIABLE = "CLOUDRL_CONTROLLER_JOB"  # its id, which only that job has

# Batch takes five rules, and retries whatever fits none. The runner retries a failing command.
RETRY_STRATEGY = {
    "attempts": 10,
    "evaluateOnExit": [
        {"onStatusReason": "Host EC2*", "action": "RETRY"},
        {"onReason": "OutOfMemoryError*", "action": "EXIT"},
        *(
            {"onExitCode": str(code), "action": "EXIT"}
            for code in (RUN_FAILED, CANNOT_WORK, NO_SUCH_COMMAND)
        ),
    ],
}
CONTROLLER_RETRY_STRATEGY = {
    "attempts": 10,
    "evaluateOnExit": [
        {"onExitCode": str(code), "action": "EXIT"} for code in (CANNOT_WORK, NO_SUCH_COMMAND)
    ],
}


def with_defaults(settings: Settings, base: dict[str, Any], hosts: list[Host]) -> Settings:
    """Fills in the settings that the user left out, from the base job definition's container."""
    amounts = {entry["type"]: entry["value"] for entry in base.get("resourceRequirements", [])}
    image = settings.image or base.get("image")
    if not image:
        raise Refused("This queue is not one of a stack's, so it has no image. Give --image.")
    if not re.fullmatch(r"[\w:/.@#-]{1,255}", image, re.ASCII):
        raise Refused(f"'{image}' cannot name an image. Write it like REGISTRY/NAME:TAG.")
    on_gpu_hosts = bool(hosts) and all(host.gpus for host in hosts)
    gpus = float(amounts.get("GPU", on_gpu_hosts)) if settings.gpus is None else settings.gpus
    runs = settings.pack or 1
    roomiest = max(
        ((min(h.vcpus, h.max_vcpus), h.usable_memory) for h in hosts if h.gpus >= gpus * runs),
        default=(math.inf, math.inf),
    )

    def default(whole: float, least: float, room: float) -> float:
        """Scales one of the base's amounts to a run's GPUs, as far as a host has room."""
        if 0 < gpus < 1:
            return min(whole, max(whole * gpus, least))
        return max(whole, min(whole * gpus / max(1, int(amounts.get("GPU", 1))), room / runs))

    base_cpus = float(amounts.get("VCPU") or base.get("vcpus") or 1)
    base_memory = int(amounts.get("MEMORY") or base.get("memory") or DEFAULT_MEMORY)
    memory = settings.memory or int(default(base_memory, DEFAULT_MEMORY, roomiest[1]))
    shared_memory = base.get("linuxParameters", {}).get("sharedMemorySize") or memory // 2
    return replace(
        settings,
        image=image,
        cpus=settings.cpus or default(base_cpus, 1, roomiest[0]),
        memory=memory,
        gpus=gpus,
        shared_memory=settings.shared_memory or shared_memory,
        timeout=settings.timeout or DEFAULT_TIMEOUT,
    )


def arrays(plan: Plan) -> list[list[list[int]]]:
    """Divides the plan's jobs among Batch arrays, as their children. One of one is a plain job."""
    size = _largest_array(plan.settings)
    return [plan.jobs[first : first + size] for first in range(0, len(plan.jobs), size)]


def job_name(experiment: str, id_: str, number: int | str) -> str:
    """Names a job uniquely, so that one whose reply was lost can be found again."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", experiment).strip("-_")[:64] or "cloudrl"
    return f"{readable}-{id_}-{number}"


def submit_requests(
    records: ExperimentStore, plan: Plan, definition: str, queue: StackQueue, skip: int = 0
) -> Iterator[dict[str, Any]]:
    """Yields the request of each array, after the first `skip`."""
    settings, is_gang = plan.settings, plan.settings.node_count > 1
    one_try = (settings.timeout or DEFAULT_TIMEOUT) + settings.grace + SET_UP_AND_UPLOAD
    one_try += GangEnvironment.arrival_timeout if is_gang else 0
    backstop = min(math.ceil(one_try * (settings.retries + 1)), 2**31 - 1)
    # A lane's definition is for a full pack, which a plan of a few runs need not pay for.
    resources = resource_requirements(needs(settings, len(plan.runs)))
    size = _largest_array(settings)
    for number, first in enumerate(range(skip * size, len(plan.jobs), size), skip):
        children = plan.jobs[first : first + size]
        if is_gang:
            run = plan.runs[children[0][0]]
            where = job_variable(records, plan, GangEnvironment, index=first, run=run.key)
        else:
            pack = len(children[0])
            where = job_variable(records, plan, BatchEnvironment, index=first, pack=pack)
        variables = _variables(CLOUDRL_JOB=json.dumps(where | _for_bootstrap(queue)))
        own = {"containerOverrides": {"environment": variables, "resourceRequirements": resources}}
        of_nodes = {"nodePropertyOverrides": [{"targetNodes": EVERY_NODE, **own}]}
        yield {
            "jobName": job_name(records.name, plan.id, number),
            "jobDefinition": definition,
            **_placed(queue, plan.owner, records.project),
            **({"arrayProperties": {"size": len(children)}} if len(children) > 1 else {}),
            **({"nodeOverrides": of_nodes} if is_gang else own),
            "retryStrategy": RETRY_STRATEGY,
            "timeout": {"attemptDurationSeconds": backstop},
        }


def controller_request(
    job: ControllerJob, plan: Plan, definition: str, queue: StackQueue, source: str
) -> dict[str, Any]:
    """Builds what a controller's jobs have in common, for `numbered`. `source` is a zip's key.

    It has no timeout, because Batch never retries a job that has passed one.
    """
    records = job.records
    told = {
        "entry": "cloudrl.compute.queues.batch.controller_node:main",
        "runner": records.backend.url(runner_bundle()[0]),
        "store": records.store.url,
        "project": records.project,
        "experiment": records.name,
        "source": source,
        "installed": job.key("installed"),  # a marker that the first try to get so far leaves
        "program": [PROGRAM, job.address],
    }
    text = json.dumps(told | _for_bootstrap(queue))
    variables = _variables(CLOUDRL_JOB=text, **{CONTROLLER_VARIABLE: job.id})
    return {
        "jobName": job_name(records.name, job.id, "controller"),
        "jobDefinition": definition,
        **_placed(queue, plan.owner, records.project),
        "containerOverrides": {"environment": variables},
        "retryStrategy": CONTROLLER_RETRY_STRATEGY,
    }


def numbered(request: dict[str, Any], number: int) -> dict[str, Any]:
    """Completes the request of a controller's first job, which is number 1, or a successor's."""
    return request | {"jobName": f"{request['jobName']}-{number}"}


def share_identifier(owner: str) -> str:
    """Names an owner's share in the letters and digits that Batch allows. No two owners meet."""
    if re.fullmatch(r"[A-Za-z0-9]{1,64}", owner):
        return owner
    digest = hashlib.sha256(owner.encode(errors="surrogateescape")).hexdigest()[:8]
    return re.sub(r"[^A-Za-z0-9]", "", owner)[:64] + digest


def _largest_array(settings: Settings) -> int:
    return 1 if settings.node_count > 1 else LARGEST_ARRAY  # no array holds multi-node jobs


def _placed(queue: StackQueue, owner: str | None, project: str) -> dict[str, Any]:
    """Builds the fields that say where a job goes, and whose it is."""
    labels = {"cloudrl:owner": owner, "cloudrl:project": project}
    # Batch refuses a share on any other queue, and here one that comes with no priority.
    share = {"shareIdentifier": share_identifier(owner or ""), "schedulingPriorityOverride": 0}
    return {
        "jobQueue": queue.job_queue,
        **(share if queue.fair_share else {}),
        "tags": {key: _tag_value(text) for key, text in labels.items() if text},
        "propagateTags": True,
    }


def _for_bootstrap(queue: StackQueue) -> dict[str, Any]:
    return {"region": queue.job_queue.split(":")[3], "fetch_tries": FETCH_TRIES}


def _variables(**values: str) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _tag_value(text: str) -> str:
    """Replaces what AWS may refuse: most signs, and the colon of the reserved prefix `aws:`."""
    return re.sub(r"(?ai)[^\w +=.:/@-]|(?<=^aws):", "_", text)[:256]
