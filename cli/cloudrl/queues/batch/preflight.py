"""Refuses jobs that Batch would accept and never start."""

import logging
import re
from functools import cache

from cloudrl import aws
from cloudrl.errors import Refused
from cloudrl.model.shares import has_gpu_memory
from cloudrl.queues.batch.fleet import Fleet, Host
from cloudrl.queues.batch.packing import Needs

log = logging.getLogger(__name__)

# Service Quotas' codes for spot and for on-demand vCPUs, by the letters of a family.
_QUOTAS = {
    "g|gr|vt": ("L-3819A6DF", "L-DB2E81BA"),
    "p": ("L-7212CCBC", "L-417A185B"),
    "x": ("L-E3A00192", "L-7295265B"),
    "[acdhimrtz]|im|is": ("L-34B43A08", "L-1216C47A"),
}


def check(queue: str, fleet: Fleet, needs: Needs, gpu_memory: int | None, region: str) -> None:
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
        raise Refused(_misfit(queue, fleet.hosts, needs))
    most = max(host.max_vcpus for host in hosts)
    if needs.vcpus > most:
        raise Refused(
            f"A job needs {needs.vcpus} vCPUs, and the queue '{queue}' may use {most} in all. "
            "Lower --cpus, or raise the stack's maxVcpus."
        )
    _check_quota(queue, hosts, region)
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


def _misfit(queue: str, hosts: list[Host], needs: Needs) -> str:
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


def _check_quota(queue: str, hosts: list[Host], region: str) -> None:
    @cache
    def limit(code: str) -> float:
        with aws.attempting("read the account's vCPU quota"):
            ask = aws.client("service-quotas", region).get_service_quota
            return float(ask(ServiceCode="ec2", QuotaCode=code)["Quota"]["Value"])

    codes = [(host, _quota_code(host)) for host in hosts]
    try:
        if any(code is None or limit(code) >= host.vcpus for host, code in codes):
            return
    except aws.AwsError as error:
        log.warning("%s. Going on without checking it.", error)
        return
    host, code = codes[0]
    raise Refused(
        f"Jobs on '{queue}' would wait for ever: in {region}, the account's "
        f"{'spot' if host.spot else 'on-demand'} vCPU quota for {host.family} hosts is "
        f"{limit(code):g}, and a {host.type} has {host.vcpus}. Ask for more: aws service-quotas "
        f"request-service-quota-increase --region {region} --service-code ec2 --quota-code {code} "
        f"--desired-value {max(32, host.vcpus)}"
    )


def _quota_code(host: Host) -> str | None:
    for letters, (spot, on_demand) in _QUOTAS.items():
        if re.match(rf"({letters})\d", host.type):
            return spot if host.spot else on_demand
    return None
