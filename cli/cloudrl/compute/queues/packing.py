"""Packs several runs into one job, since Batch and Slurm give out only whole CPUs and GPUs."""

import math
from dataclasses import replace
from typing import NamedTuple

from cloudrl.core.errors import Refused
from cloudrl.core.records import Settings
from cloudrl.core.shares import gpus_for, times_into


class Needs(NamedTuple):
    """What one job asks of a host."""

    vcpus: int
    memory: int
    gpus: int
    runs: int

    def __str__(self) -> str:
        gpus = f", {self.gpus} GPU" if self.gpus else ""
        return f"{self.vcpus} vCPU{gpus} and {self.memory:,} MiB"


def pack_size(settings: Settings) -> int:
    """Returns the runs in a job: as many as were asked for, or as share one GPU or CPU."""
    if settings.node_count > 1:
        return 1
    return settings.pack or max(1, times_into(1, settings.gpus or settings.cpus or 1))


def packed(settings: Settings) -> Settings:
    """Fills in the size of a pack, and refuses one whose runs would share a folder."""
    if not settings.code and pack_size(settings) > 1:
        raise Refused(
            "With --no-code, the runs of a pack would mix their files in one folder. "
            "Add --pack 1, or let them have the code."
        )
    return replace(settings, pack=pack_size(settings))


def packs(settings: Settings, count: int) -> list[list[int]]:
    size = pack_size(settings)
    return [list(range(first, min(first + size, count))) for first in range(0, count, size)]


def needs(settings: Settings, count: int) -> Needs:
    """Returns the resources of the fullest job of `count` runs, as one definition serves all."""
    runs = min(pack_size(settings), count)
    return Needs(
        vcpus=math.ceil(round(runs * (settings.cpus or 1), 6)),
        memory=runs * (settings.memory or 0),
        gpus=gpus_for(runs - 1, settings.gpus)[-1] + 1 if settings.gpus else 0,
        runs=runs,
    )
