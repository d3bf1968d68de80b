"""Builds the job definitions that cloudrl registers, and names them and their secrets.

Each has an id, which begins with the id of whoever holds it: a plan, or a controller's job, for
which it is prepared beforehand because that job's role can register nothing.
"""

import hashlib
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cloudrl.compute.queues.bundle import bootstrap_command
from cloudrl.compute.queues.packing import Needs
from cloudrl.core import host_cache
from cloudrl.core.records import Plan, Settings

OPEN_FILES = 65_536
EVERY_NODE = "0:"  # an override must spell its range as the definition does

# Docker would make a folder of our own for root alone, and every user may write to this one.
_HOST_CACHE = "/var/tmp"
_LOCKED_MEMORY = {"name": "memlock", "softLimit": -1, "hardLimit": -1}  # EFA pins its buffers

_SETTINGS_OF_A_LANE = (
    *("image", "cpus", "memory", "gpus", "pack", "shared_memory", "mounts", "wandb_key_file"),
    "nodes",
)


@dataclass(frozen=True)
class Definition:
    """The names of one definition and of its secrets. `queue` is a queue's description."""

    queue: dict[str, Any]
    id: str

    @classmethod
    def of_plan(cls, plan: Plan) -> "Definition":
        return cls(plan.queue, plan.id)

    @classmethod
    def of_lane(cls, plan: Plan, controller: str) -> "Definition":
        """Names the one that a controller's job uses for every plan with these settings."""
        settings = [getattr(plan.settings, name) for name in _SETTINGS_OF_A_LANE]
        queue = [plan.queue.get(key) for key in ("name", "job_role", "execution_role")]
        lane = json.dumps([queue, settings, sorted(plan.settings.secrets)], sort_keys=True)
        return cls(plan.queue, f"{controller}-{hashlib.sha256(lane.encode()).hexdigest()[:12]}")

    @classmethod
    def of_controller(cls, queue: dict[str, Any], controller: str) -> "Definition":
        return cls(queue, f"{controller}-controller")

    @property
    def name(self) -> str:
        return f"{self.queue['prefix']}_{self.id}"

    def parameter(self, secret: str) -> str:
        return f"{secrets_folder(self.queue)}{self.id}/{secret}"

    def for_runs(
        self, base: dict[str, Any], settings: Settings, job: Needs, efa_devices: int
    ) -> dict[str, Any]:
        """Derives a RegisterJobDefinition request from `base`, with no text of the user's."""
        container = self._container(base, settings.secrets)
        open_files = {"name": "nofile", "softLimit": OPEN_FILES, "hardLimit": OPEN_FILES}
        container |= {
            "image": settings.image,
            "resourceRequirements": resource_requirements(job),
            "ulimits": _by("name", [open_files], container.get("ulimits", [])),
        }
        container["linuxParameters"]["sharedMemorySize"] = job.runs * (settings.shared_memory or 64)
        for number, path in enumerate(sorted(set(settings.mounts.values()))):
            _mount(container, f"cloudrl-{number}", path, path, read_only=True)
        _mount(container, "cloudrl-cache", _HOST_CACHE, host_cache.IN_CONTAINER, read_only=False)
        nodes = settings.node_count
        if nodes > 1 and efa_devices:
            linux = container["linuxParameters"]
            efa = [{"hostPath": f"/dev/infiniband/uverbs{n}"} for n in range(efa_devices)]
            linux["devices"] = _by("hostPath", efa, linux.get("devices", []))
            container["ulimits"] = _by("name", [_LOCKED_MEMORY], container["ulimits"])
        return self._request(base, container, nodes)

    def for_controller(self, base: dict[str, Any], secrets: list[str]) -> dict[str, Any]:
        """Derives a controller's likewise. A stock Python image gives way to this Python's."""
        container = self._container(base, secrets)
        # The packages' versions are this machine's, and may have no wheels for another Python.
        own = f"python:3.{sys.version_info.minor}-slim"
        container["image"] = re.sub(r"\bpython:3\.\d+-slim$", own, container["image"])
        return self._request(base, container) | {"platformCapabilities": ["FARGATE"]}

    def _container(self, base: dict[str, Any], secrets: list[str]) -> dict[str, Any]:
        inherited = {
            key: value
            for key, value in base.get("containerProperties", {}).items()
            if key not in ("vcpus", "memory") and value not in ([], {}, None)
        }
        ssm = self.queue["job_queue"].replace(":batch:", ":ssm:", 1).rpartition(":")[0]
        own = [{"name": it, "valueFrom": f"{ssm}:parameter{self.parameter(it)}"} for it in secrets]
        return inherited | {
            "command": bootstrap_command(),
            "linuxParameters": inherited.get("linuxParameters", {}) | {"initProcessEnabled": True},
            "secrets": _by("name", inherited.get("secrets", []), own),
        }

    def _request(
        self, base: dict[str, Any], container: dict[str, Any], nodes: int = 1
    ) -> dict[str, Any]:
        container = {key: value for key, value in container.items() if value != []}
        kind: dict[str, Any] = {"type": "container", "containerProperties": container}
        if nodes > 1:
            ranges = [{"targetNodes": EVERY_NODE, "container": container}]
            properties = {"numNodes": nodes, "mainNode": 0, "nodeRangeProperties": ranges}
            kind = {"type": "multinode", "nodeProperties": properties}
        return {
            "jobDefinitionName": self.name,
            **kind,
            **{key: base[key] for key in ("tags", "propagateTags") if base.get(key)},
        }


def secrets_folder(queue: dict[str, Any]) -> str:
    return f"/cloudrl/{queue.get('stack') or '_'}/secrets/"


def resource_requirements(job: Needs) -> list[dict[str, str]]:
    amounts = {"VCPU": job.vcpus, "MEMORY": job.memory, "GPU": job.gpus}
    return [{"type": kind, "value": str(amount)} for kind, amount in amounts.items() if amount]


def _mount(container: dict[str, Any], name: str, source: str, path: str, read_only: bool) -> None:
    """Adds a folder of the host's, unless a volume has that path, as the base's EFS may."""
    points = container.get("mountPoints", [])
    if not any(Path(path).is_relative_to(each["containerPath"]) for each in points):
        volume = {"name": name, "host": {"sourcePath": source}}
        point = {"sourceVolume": name, "containerPath": path, "readOnly": read_only}
        container["volumes"] = [*container.get("volumes", []), volume]
        container["mountPoints"] = [*points, point]


def _by(key: str, first: list[dict[str, Any]], then: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({entry[key]: entry for entry in (*first, *then)}.values())
