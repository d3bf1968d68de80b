"""Refuses jobs that Batch would accept and never start, and warns of those that must wait."""

import logging
import math
import re
from functools import cache

from cloudrl.compute.aws.free_plan import UPGRADE, is_on_free_plan
from cloudrl.compute.queues import packing
from cloudrl.compute.queues.batch.fleet import Fleet, Host
from cloudrl.compute.queues.packing import Needs
from cloudrl.core import aws
from cloudrl.core.errors import Refused
from cloudrl.core.records import Settings
from cloudrl.core.shares import has_gpu_memory

log = logging.getLogger(__name__)

# Service Quotas' codes for spot and for on-demand vCPUs, by the letters of a family.
_QUOTAS = {
    "g|gr|vt": ("L-3819A6DF", "L-DB2E81BA"),
    "p": ("L-7212CCBC", "L-417A185B"),
    "x": ("L-E3A00192", "L-7295265B"),
    "[acdhimrtz]|im|is": ("L-34B43A08", "L-1216C47A"),
}


def check(queue: str, fleet: Fleet, settings: Settings, count: int, region: str) -> None:
    """Checks `count` runs against the queue's health, its hosts and the account's quotas."""
    needs, gpu_memory = packing.needs(settings, count), settings.gpu_memory
    nodes = settings.node_count
    fleet = fleet.for_nodes(nodes)
    if fleet.faults:
        raise Refused(
            f"The queue '{queue}' cannot start jobs: {'; '.join(fleet.faults)}. "
            "Repair it in the Batch console or with `cloudrl infra up`, or use another."
        )
    if not fleet.hosts:
        if gpu_memory:
            log.warning("The queue's hosts are unknown, so --gpu-memory is not checked.")
        return
    hosts = fleet.smallest_for(needs)
    if not hosts:
        raise Refused(_why_no_host_fits(queue, fleet.hosts, needs))
    most = max(host.max_vcpus for host in hosts)
    if needs.vcpus > most:
        raise Refused(
            f"A job needs {needs.vcpus} vCPUs, and the queue '{queue}' may use {most} in all. "
            "Lower --cpus, or raise the stack's maxVcpus."
        )
    if nodes > 1 and all(nodes * host.vcpus > host.max_vcpus for host in hosts):
        host = hosts[0]
        raise Refused(
            f"A run needs {nodes} whole hosts, which as {host.type} have {nodes * host.vcpus} "
            f"vCPUs, and the queue '{queue}' may use {host.max_vcpus} in all. "
            "Lower --nodes, or raise the stack's maxVcpus."
        )
    _check_room(queue, hosts, needs, nodes, count, region)
    smallest = fleet.smallest_for(needs._replace(memory=1))[0]
    if smallest.usable_memory < needs.memory <= smallest.memory:
        log.warning(
            "%s MiB does not fit a %s, so the jobs need larger hosts. --memory %s would fit.",
            needs.memory,
            smallest.type,
            smallest.usable_memory // needs.runs,
        )
    # Batch places a job by its count of GPUs alone, so every host that fits must do.
    if small := [host for host in hosts if not has_gpu_memory(host.gpu_memory, gpu_memory)]:
        listed = ", ".join({f"{host.family} has {host.gpu_memory:,}": 0 for host in small})
        raise Refused(
            f"Runs need a GPU with {gpu_memory:,} MiB, but Batch may pick any host of '{queue}', "
            f"and {listed}. Lower --gpu-memory, or use a queue of larger GPUs only."
        )


def check_account_plan(queue: str, fleet: Fleet, region: str) -> None:
    """Refuses a queue of which an account on AWS's free plan could start no host."""
    needs_paid_plan = fleet.hosts and not any(host.is_free_tier for host in fleet.hosts)
    if needs_paid_plan and is_on_free_plan(region):
        raise Refused(f"AWS's free plan launches no instance type of '{queue}'. {UPGRADE}")


def _why_no_host_fits(queue: str, hosts: list[Host], needs: Needs) -> str:
    job = f"A pack of {needs.runs} runs" if needs.runs > 1 else "A run"
    problem = f"{job} needs {needs}, which no instance type of the queue '{queue}' has."
    with_gpus = [host for host in hosts if host.gpus >= needs.gpus]
    if not with_gpus:
        most = max(host.gpus for host in hosts)
        fix = f"Its hosts have at most {most} GPU. Lower" if most else "It has no GPUs. Drop"
        return f"{problem} {fix} --gpus, or use another queue."
    with_cpus = [host for host in with_gpus if host.vcpus >= needs.vcpus]
    if not with_cpus:
        host = max(with_gpus, key=lambda host: host.vcpus)
        return (
            f"{problem} The largest, {host.type}, has {host.vcpus} vCPUs: "
            f"--cpus {host.vcpus / needs.runs:.3g} would fit."
        )
    host = max(with_cpus, key=lambda host: host.memory)
    return (
        f"{problem} The largest, {host.type}, leaves jobs about {host.usable_memory:,} of its "
        f"{host.memory:,} MiB: --memory {host.usable_memory // needs.runs} would fit."
    )


def _check_room(
    queue: str, hosts: list[Host], needs: Needs, nodes: int, count: int, region: str
) -> None:
    """Refuses if the quotas allow no job, and warns if only some of `count` runs fit at once."""

    @cache
    def quota(code: str | None) -> float:
        try:
            with aws.attempting("read the account's vCPU quota"):
                ask = aws.client("service-quotas", region).get_service_quota
                return float(ask(ServiceCode="ec2", QuotaCode=code)["Quota"]["Value"])
        except aws.AwsError as error:
            log.warning("%s. Going on without checking it.", error)
            return math.inf

    def by_quota(host: Host) -> float:
        limit = quota(code) if (code := _quota_code(host)) else math.inf
        return limit if math.isinf(limit) else limit // host.vcpus

    def by_maximum(host: Host) -> int:
        # Batch may pass it by one host, but promises nothing of the kind for a job's nodes.
        return (math.ceil if nodes == 1 else math.floor)(host.max_vcpus / host.vcpus)

    def runs_on(host: Host, number: float) -> float:
        whole_jobs = number if math.isinf(number) else number // nodes
        return whole_jobs * host.jobs_that_fit(needs) * needs.runs

    # Each market has its maximum. Within it each quota adds room, filled by its best host.
    at_once = 0.0
    for spot in {host.spot: 0 for host in hosts}:
        market = [host for host in hosts if host.spot == spot]
        most = max(runs_on(host, by_maximum(host)) for host in market)
        best: dict[str | None, float] = {}
        for host in market:
            code = _quota_code(host)
            best[code] = max(best.get(code, 0), runs_on(host, by_quota(host)))
            if at_once + min(most, sum(best.values())) >= count:
                return
        at_once += min(most, sum(best.values()))

    if short_of_quota := [host for host in hosts if by_quota(host) < by_maximum(host)]:
        host = short_of_quota[0]
        code, wanted = _quota_code(host), nodes * math.ceil(count / runs_on(host, nodes))
        each = f", and a run needs {nodes} of them" if nodes > 1 else ""
        cause = (
            f"in {region}, the account's {'spot' if host.spot else 'on-demand'} vCPU quota for "
            f"{host.family} hosts is {quota(code):g}, and a {host.type} has {host.vcpus}{each}. "
            f"Ask for more: aws service-quotas request-service-quota-increase --region {region} "
            f"--service-code ec2 --quota-code {code} "
            f"--desired-value {max(32, min(wanted, by_maximum(host)) * host.vcpus)}"
        )
    else:
        cause = f"the queue may use {hosts[0].max_vcpus} vCPUs. The stack's maxVcpus sets that."
    if not at_once:
        raise Refused(f"Jobs on '{queue}' would wait for ever: {cause}")
    log.warning(
        "Only %d of the %d runs can start at once on '%s', and the rest wait their turn: %s",
        *(at_once, count, queue, cause),
    )


def _quota_code(host: Host) -> str | None:
    for letters, (spot, on_demand) in _QUOTAS.items():
        if re.match(rf"({letters})\d", host.type):
            return spot if host.spot else on_demand
    return None
