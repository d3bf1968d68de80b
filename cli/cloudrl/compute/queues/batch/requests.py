"""Builds the requests of a Batch submission, as pure functions of its plan."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from cloudrl.compute.queues.base import DEFAULT_TIMEOUT
from cloudrl.compute.queues.batch.fleet import Host
from cloudrl.compute.queues.batch.node import BatchEnvironment
from cloudrl.compute.queues.bundle import bootstrap_command, job_variable
from cloudrl.compute.queues.packing import needs
from cloudrl.core.errors import Refused
from cloudrl.core.exit_codes import CANNOT_WORK, RUN_FAILED
from cloudrl.core.records import Plan, Settings
from cloudrl.core.store.layout import ExperimentStore

LARGEST_ARRAY = 10_000
DEFAULT_MEMORY = 2048
SET_UP_AND_UPLOAD = 1800  # allowed for each of the runner's tries, beyond the command's own time
OPEN_FILES = 65_536
FETCH_TRIES = 30  # of the runner, which a whole array asks S3 for at once
NO_SUCH_COMMAND = 127  # the shell's, and the bootstrap's for an image with no Python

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


def definition_name(plan: Plan) -> str:
    return f"{plan.queue['prefix']}_{plan.id}"


def secrets_folder(queue: dict[str, Any]) -> str:
    return f"/cloudrl/{queue.get('stack') or '_'}/secrets/"


def secret_parameters(plan: Plan) -> dict[str, str]:
    return {name: f"{secrets_folder(plan.queue)}{plan.id}/{name}" for name in plan.settings.secrets}


def register_request(plan: Plan, base: dict[str, Any]) -> dict[str, Any]:
    """Derives a plan's job definition from `base`. No text of the user's command is in it."""
    settings = plan.settings
    inherited = {
        key: value
        for key, value in base.get("containerProperties", {}).items()
        if key not in ("vcpus", "memory") and value not in ([], {}, None)
    }
    job = needs(settings, len(plan.runs))
    amounts = {"VCPU": job.vcpus, "MEMORY": job.memory, "GPU": job.gpus}
    open_files = {"name": "nofile", "softLimit": OPEN_FILES, "hardLimit": OPEN_FILES}
    arn = plan.queue["job_queue"].replace(":batch:", ":ssm:", 1).rpartition(":")[0] + ":parameter"
    own_secrets = [{"name": k, "valueFrom": arn + v} for k, v in secret_parameters(plan).items()]
    container = {
        **inherited,
        "image": settings.image,
        "command": bootstrap_command(),
        "resourceRequirements": [
            {"type": kind, "value": str(amount)} for kind, amount in amounts.items() if amount
        ],
        "linuxParameters": {
            **inherited.get("linuxParameters", {}),
            "initProcessEnabled": True,
            "sharedMemorySize": job.runs * (settings.shared_memory or 64),
        },
        "ulimits": _by_name([open_files], inherited.get("ulimits", [])),
        "secrets": _by_name(inherited.get("secrets", []), own_secrets),
    }
    for number, path in enumerate(sorted(set(settings.mounts.values()))):
        points = container.get("mountPoints", [])
        if not any(Path(path).is_relative_to(each["containerPath"]) for each in points):
            name = f"cloudrl-{number}"  # of the host's; the base's own, such as EFS, stay
            volume = {"name": name, "host": {"sourcePath": path}}
            point = {"sourceVolume": name, "containerPath": path, "readOnly": True}
            container["volumes"] = [*container.get("volumes", []), volume]
            container["mountPoints"] = [*points, point]
    return {
        "jobDefinitionName": definition_name(plan),
        "type": "container",
        "containerProperties": {key: value for key, value in container.items() if value != []},
        **{key: base[key] for key in ("tags", "propagateTags") if base.get(key)},
    }


def arrays(plan: Plan) -> list[list[list[int]]]:
    """Divides the plan's jobs among Batch arrays, as their children."""
    starts = range(0, len(plan.jobs), LARGEST_ARRAY)
    return [plan.jobs[first : first + LARGEST_ARRAY] for first in starts]


def job_name(experiment: str, plan: Plan, number: int) -> str:
    """Names an array uniquely, so that a job whose reply was lost can be found again."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", experiment).strip("-_")[:64] or "cloudrl"
    return f"{readable}-{plan.id}-{number}"


def submit_requests(records: ExperimentStore, plan: Plan, definition: str) -> list[dict[str, Any]]:
    """Builds the SubmitJob request of each array."""
    for_bootstrap = {"region": plan.queue["job_queue"].split(":")[3], "fetch_tries": FETCH_TRIES}
    settings = plan.settings
    one_try = (settings.timeout or DEFAULT_TIMEOUT) + settings.grace + SET_UP_AND_UPLOAD
    backstop = min(math.ceil(one_try * (settings.retries + 1)), 2**31 - 1)
    labels = {"cloudrl:owner": plan.owner, "cloudrl:project": records.project}
    tags = {key: _tag_value(text) for key, text in labels.items() if text}
    requests = []
    for number, children in enumerate(arrays(plan)):
        first, pack = number * LARGEST_ARRAY, len(children[0])
        where = job_variable(records, plan, BatchEnvironment, index=first, pack=pack)
        job = json.dumps(where | for_bootstrap)
        requests.append(
            {
                "jobName": job_name(records.name, plan, number),
                "jobQueue": plan.queue["job_queue"],
                "jobDefinition": definition,
                **({"arrayProperties": {"size": len(children)}} if len(children) > 1 else {}),
                "containerOverrides": {"environment": [{"name": "CLOUDRL_JOB", "value": job}]},
                "retryStrategy": RETRY_STRATEGY,
                "timeout": {"attemptDurationSeconds": backstop},
                "tags": tags,
                "propagateTags": True,
            }
        )
    return requests


def _tag_value(text: str) -> str:
    """Replaces what AWS may refuse: most signs, and the colon of the reserved prefix `aws:`."""
    return re.sub(r"(?ai)[^\w +=.:/@-]|(?<=^aws):", "_", text)[:256]


def _by_name(first: list[dict[str, Any]], then: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({entry["name"]: entry for entry in (*first, *then)}.values())
