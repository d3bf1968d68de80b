"""Finds this machine's resources, and how many runs fit in them."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cloudrl.compute.queues.local.allocator import Allocator, Share
from cloudrl.compute.queues.local.gpus import Gpus, device_order, find_gpus, is_mig
from cloudrl.core.errors import Refused
from cloudrl.core.records import Settings
from cloudrl.core.shares import gpus_for, times_into
from cloudrl.core.warn_once import warn_once

_MOST_NODES = 32
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Machine:
    cpus: float
    memory: int  # MiB
    gpus: list[str]  # as CUDA_VISIBLE_DEVICES names them
    gpu_problem: str = ""  # why there may be more

    @classmethod
    def detect(cls, *, with_gpus: bool) -> "Machine":
        affinity = getattr(os, "sched_getaffinity", None)  # macOS has none
        cpus = len(affinity(0)) if affinity else os.cpu_count() or 1
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        gpus = find_gpus() if with_gpus else Gpus([])
        return cls(
            cpus=max(1, min(cpus, _container_limit("cpu.max"))),
            memory=int(min(memory, _container_limit("memory.max")) // 2**20),
            gpus=gpus.names,
            gpu_problem=gpus.problem,
        )


def all_nodes_on(machine: Machine, settings: Settings) -> Settings:
    """Returns what a run needs when this one machine stands in for all its nodes."""
    nodes, gpus = settings.node_count, settings.gpus
    if nodes == 1:
        return settings
    if nodes > _MOST_NODES:
        raise Refused(f"One machine stands in for at most {_MOST_NODES} nodes. Lower --nodes.")
    if gpus:
        gpus = nodes * gpus if nodes * gpus <= 1 else gpus_for(nodes - 1, gpus)[-1] + 1
    cpus = nodes * settings.cpus if settings.cpus else min(nodes, machine.cpus)
    return replace(
        settings, cpus=cpus, memory=settings.memory and nodes * settings.memory, gpus=gpus
    )


def slots(machine: Machine, settings: Settings, parallel: int | None) -> list[dict[str, str]]:
    """Returns the variables of each run that can go at once. Only GPUs limit `parallel`."""
    count = parallel or _count_that_fits(machine, settings)
    if settings.gpus is None:
        return [{} for _ in range(count)]
    if not settings.gpus:
        return [{"CUDA_VISIBLE_DEVICES": ""} for _ in range(count)]
    return [
        {"CUDA_VISIBLE_DEVICES": devices, "CUDA_DEVICE_ORDER": device_order()}
        for devices in _gpu_shares(machine, settings.gpus)[:count]
    ]


def allocator_for(
    machine: Machine,
    settings: Settings,
    shares: Sequence[tuple[Share, str, Sequence[int]]],
    parallel: int | None,
) -> Allocator[Share]:
    """Returns an allocator of shares, each given with its GPUs and the cores it is pinned to."""
    # Commands that are confined to different cores are not in each other's way.
    affinity = getattr(os, "sched_getaffinity", None)
    cpus = f"cpus {sorted(affinity(0)) if affinity else 'all'}"

    def needs(gpus: str, cores: Sequence[int]) -> dict[str, float]:
        return {
            cpus: settings.cpus or 1,
            # The stages of a study each have an allocator, and share one limit.
            **({f"command {os.getpid()}": 1 / parallel} if parallel else {}),
            **({"memory": settings.memory} if settings.memory else {}),
            **{f"gpu {name}": min(settings.gpus or 1, 1) for name in gpus.split(",") if name},
            **{f"core {core}": min(settings.cpus or 1, 1) for core in cores},
        }

    lent = [(share, needs(gpus, cores)) for share, gpus, cores in shares]
    return Allocator(lent, {cpus: machine.cpus, "memory": machine.memory})


def _count_that_fits(machine: Machine, settings: Settings) -> int:
    cpus = settings.cpus or 1
    if cpus > machine.cpus:
        raise Refused(
            f"Each run asks for {cpus:g} CPUs, and this machine has {machine.cpus:g}. "
            "Lower --cpus, or insist with --parallel 1."
        )
    if settings.memory and settings.memory > machine.memory:
        raise Refused(
            f"Each run asks for {settings.memory:,} MiB, and this machine has "
            f"{machine.memory:,}. Lower --memory, or insist with --parallel 1."
        )
    by_cpus = times_into(machine.cpus, cpus)
    return min(by_cpus, machine.memory // settings.memory) if settings.memory else by_cpus


def _gpu_shares(machine: Machine, each: float) -> list[str]:
    gpus = machine.gpus
    if math.ceil(each) > len(gpus):
        raise Refused(
            f"Each run asks for {each:g} GPU, and this machine shows {len(gpus)} (in "
            "CUDA_VISIBLE_DEVICES, or else nvidia-smi). "
            + (machine.gpu_problem or "Lower --gpus, or use a GPU queue.")
        )
    if each < 1:
        return gpus * times_into(1, each)  # in turns, so that a few runs spread out
    size, whole = int(each), [name for name in gpus if not is_mig(name)]
    if 1 < size <= len(whole):
        gpus = whole
    elif size > 1:
        warn_once(
            f"Each run gets {size} GPUs with MIG devices among them, and a CUDA process may see "
            "only one of those. Unless the script gives each process its own, use --gpus 1."
        )
    return [",".join(gpus[first : first + size]) for first in range(0, len(gpus) - size + 1, size)]


def _container_limit(name: str) -> float:
    try:
        amount, *period = (_CGROUP / name).read_text().split()
    except OSError:  # not Linux, or no container
        return math.inf
    return math.inf if amount == "max" else int(amount) / int(period[0] if period else 1)
