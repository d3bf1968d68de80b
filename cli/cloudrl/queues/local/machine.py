"""What this machine has, and how many runs fit in it."""

import math
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cloudrl.errors import Refused
from cloudrl.model.records import Settings
from cloudrl.model.shares import has_gpu_memory, times_into

_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Machine:
    cpus: float
    memory: int  # MiB
    gpus: list[str]  # as CUDA_VISIBLE_DEVICES names them

    @classmethod
    def detect(cls, *, with_gpus: bool) -> "Machine":
        affinity = getattr(os, "sched_getaffinity", None)  # macOS has none
        cpus = len(affinity(0)) if affinity else os.cpu_count() or 1
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return cls(
            cpus=max(1, min(cpus, _container_limit("cpu.max"))),
            memory=int(min(memory, _container_limit("memory.max")) // 2**20),
            gpus=_gpus() if with_gpus else [],
        )


def slots(machine: Machine, settings: Settings, parallel: int | None) -> list[dict[str, str]]:
    """Gives the variables of each run that can go at once. `parallel` overrules all but GPUs."""
    count = parallel or _count_that_fits(machine, settings)
    if settings.gpus is None:
        return [{} for _ in range(count)]
    devices = _gpu_shares(machine.gpus, settings.gpus) if settings.gpus else [""] * count
    return [{"CUDA_VISIBLE_DEVICES": device} for device in devices[:count]]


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


def _gpu_shares(gpus: list[str], each: float) -> list[str]:
    if math.ceil(each) > len(gpus):
        raise Refused(
            f"Each run asks for {each:g} GPU, and this machine shows {len(gpus)} (in "
            "CUDA_VISIBLE_DEVICES, or else nvidia-smi). Lower --gpus, or use a GPU queue."
        )
    if each < 1:
        return gpus * times_into(1, each)  # in turns, so that a few runs spread out
    size = int(each)
    return [",".join(gpus[first : first + size]) for first in range(0, len(gpus) - size + 1, size)]


def _gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    return _ask_nvidia_smi("index")


def check_gpu_memory(settings: Settings) -> None:
    if not settings.gpu_memory:
        return
    sizes = {}
    for line in _ask_nvidia_smi("index,uuid,memory.total"):
        index, uuid, size = line.split(", ")
        sizes[index] = sizes[uuid] = int(size) if size.isdigit() else 0
    for gpu in _gpus() or ["0"]:
        if not has_gpu_memory(sizes.get(gpu, 0), settings.gpu_memory):
            raise Refused(
                f"Runs need a GPU with {settings.gpu_memory:,} MiB, and nvidia-smi shows "
                f"{sizes.get(gpu, 0):,} for GPU {gpu}. Lower --gpu-memory, or pick other GPUs "
                "with CUDA_VISIBLE_DEVICES."
            )


def _ask_nvidia_smi(fields: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        problem = (result.stdout + result.stderr).strip()
        raise Refused(f"nvidia-smi failed: {problem} Repair the driver, or pass --gpus 0.")
    return result.stdout.strip().splitlines()


def _container_limit(name: str) -> float:
    try:
        amount, *period = (_CGROUP / name).read_text().split()
    except OSError:  # not Linux, or no container
        return math.inf
    return math.inf if amount == "max" else int(amount) / int(period[0] if period else 1)
