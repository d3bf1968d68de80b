"""The hosts that a Batch queue can start."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cloudrl import aws
from cloudrl.queues.batch.cache import WEEK, cached
from cloudrl.queues.batch.packing import Needs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    type: str
    spot: bool
    vcpus: int
    memory: int  # MiB, nominal
    gpus: int
    gpu_memory: int  # MiB, of each
    architecture: str
    max_vcpus: int  # of its compute environment

    @property
    def family(self) -> str:
        return self.type.partition(".")[0]

    @property
    def usable_memory(self) -> int:
        """AWS advises leaving 5% to the system, and small hosts lose more than that."""
        return int(self.memory * 0.95) - 128

    def jobs_that_fit(self, needs: Needs) -> int:
        by_gpus = self.gpus // needs.gpus if needs.gpus else math.inf
        return int(min(self.vcpus // needs.vcpus, self.usable_memory // needs.memory, by_gpus))


@dataclass(frozen=True)
class Fleet:
    faults: list[str] = field(default_factory=list)  # why no job can start
    hosts: list[Host] = field(default_factory=list)  # empty if there is no telling

    @property
    def architecture(self) -> str | None:
        return self.hosts[0].architecture if self.hosts else None

    @property
    def has_gpus(self) -> bool:
        return bool(self.hosts) and all(host.gpus for host in self.hosts)

    def smallest_for(self, needs: Needs) -> list[Host]:
        """Of each family and market, the smallest that holds such a job."""
        fitting = [host for host in self.hosts if host.jobs_that_fit(needs)]
        fitting.sort(key=lambda host: (host.vcpus, host.memory), reverse=True)
        return list({(host.family, host.spot): host for host in fitting}.values())[::-1]


def survey(job_queue: str, region: str) -> Fleet:
    """What cannot be read is a warning: the jobs may well run."""
    try:
        environments, faults = _usable_environments(job_queue, region)
        return Fleet(faults, [] if faults else _hosts(environments, region))
    except aws.AwsError as error:
        log.warning("%s. Going on without checking the queue.", error)
        return Fleet()


def _usable_environments(job_queue: str, region: str) -> tuple[list[dict[str, Any]], list[str]]:
    batch = aws.client("batch", region)
    with aws.attempting("read the queue"):
        queues = batch.describe_job_queues(jobQueues=[job_queue])["jobQueues"]
        if not queues:
            return [], ["it no longer exists"]
        if fault := _fault("it", queues[0]):
            return [], [fault]
        names = [each["computeEnvironment"] for each in queues[0]["computeEnvironmentOrder"]]
        environments = batch.describe_compute_environments(computeEnvironments=names)[
            "computeEnvironments"
        ]
    faults = [
        _fault(f"its compute environment {e['computeEnvironmentName']}", e) for e in environments
    ]
    usable = [each for each, fault in zip(environments, faults, strict=True) if not fault]
    return usable, [] if usable else list(filter(None, faults))


def _fault(subject: str, described: dict[str, Any]) -> str | None:
    if described.get("state") == "DISABLED":
        return f"{subject} is disabled"
    if "FARGATE" in (described.get("computeResources") or {}).get("type", ""):
        return f"{subject} is on Fargate, and cloudrl needs EC2 hosts"
    if described.get("status") in ("INVALID", "DELETING", "DELETED"):
        return f"{subject} is {described['status']} ({described.get('statusReason', 'no reason')})"
    return None


def _hosts(environments: list[dict[str, Any]], region: str) -> list[Host]:
    pools = [each.get("computeResources") or {} for each in environments]
    names = {name for pool in pools for name in pool.get("instanceTypes") or ["unmanaged"]}
    if any(name.startswith(("optimal", "default_")) for name in names):
        log.warning("Batch picks this queue's families, so sizes and quotas are not checked.")
        return []
    if not names or "unmanaged" in names:
        return []
    described = cached(
        ["instance types", region, sorted(names)],
        WEEK,
        lambda: list(_describe_types(names, region)),
    )
    return [
        _host(kind, pool)
        for pool in pools
        for kind in described
        if {kind["InstanceType"], kind["InstanceType"].partition(".")[0]} & {*pool["instanceTypes"]}
    ]


def _describe_types(names: set[str], region: str) -> Iterator[dict[str, Any]]:
    patterns = sorted(name if "." in name else f"{name}.*" for name in names)
    with aws.attempting("read the queue's instance types"):
        pages = aws.client("ec2", region).get_paginator("describe_instance_types")
        for page in pages.paginate(Filters=[{"Name": "instance-type", "Values": patterns}]):
            yield from page["InstanceTypes"]


def _host(kind: dict[str, Any], pool: dict[str, Any]) -> Host:
    gpus = kind.get("GpuInfo", {}).get("Gpus") or [{}]
    is_arm = "arm64" in kind["ProcessorInfo"]["SupportedArchitectures"]
    return Host(
        type=kind["InstanceType"],
        spot=pool["type"] == "SPOT",
        vcpus=kind["VCpuInfo"]["DefaultVCpus"],
        memory=kind["MemoryInfo"]["SizeInMiB"],
        gpus=gpus[0].get("Count", 0),
        gpu_memory=gpus[0].get("MemoryInfo", {}).get("SizeInMiB", 0),
        architecture="arm64" if is_arm else "amd64",
        max_vcpus=pool["maxvCpus"],
    )
