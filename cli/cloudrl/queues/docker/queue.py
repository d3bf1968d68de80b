"""As on the local queue, a submission lives as long as the CLI that feeds its slots."""

import contextlib
import logging
import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import docker

from cloudrl.errors import Refused
from cloudrl.model.records import JobState, Plan, Run, Settings
from cloudrl.queues.base import Launch, Poll
from cloudrl.queues.docker import engine
from cloudrl.queues.docker.slot import ContainerSlot
from cloudrl.queues.local.machine import Machine, check_gpu_memory, slots
from cloudrl.queues.local.pool import Pool
from cloudrl.queues.presence import is_present
from cloudrl.queues.shipping import runner_bundle
from cloudrl.store.layout import ExperimentStore

log = logging.getLogger(__name__)

_SHARED_MEMORY = 1024  # Docker's own 64 MiB is too little for PyTorch's data loaders


class DockerQueue:
    remote = False

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description

    def resolve(self, settings: Settings) -> Settings:
        if any(source.startswith("s3://") for source in settings.inputs.values()):
            raise Refused("Containers here get no AWS credentials. Download the s3:// input first.")
        self._slots(settings)
        for ability, what in (("CPUSet", "pin cores"), ("MemoryLimit", "limit memory")):
            if self._info.get(ability) is False:
                log.warning("This Docker engine cannot %s, so runs will share them.", what)
        default = settings.memory // 2 if settings.memory else _SHARED_MEMORY
        return replace(settings, shared_memory=settings.shared_memory or default, pack=None)

    def check(self, settings: Settings, count: int) -> None:
        check_gpu_memory(settings)

    def hourly(self, settings: Settings, count: int) -> None:
        return None

    def jobs(self, settings: Settings, count: int) -> list[list[int]]:
        return [[index] for index in range(count)]

    def requests(self, records: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        return []

    def launch(self, records: ExperimentStore, plan: Plan, lock: int) -> Launch:
        records.backend.write(*runner_bundle())
        open_slots = [
            partial(ContainerSlot, self._client, records, plan, cores, gpus)
            for cores, gpus in self._slots(plan.settings)[: len(plan.runs)]
        ]
        return Pool(records, plan, open_slots)

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        if is_present(records, plan):
            return Poll(ended=False)
        if runs:  # a killed CLI leaves containers, which must end before their runs start again
            with contextlib.suppress(Refused):  # Docker is off; `release` says so
                self._end_containers(plan)
        return Poll(ended=True)

    def cancel(self, records: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        """The runners watch the markers."""

    def release(self, plan: Plan) -> None:
        self._end_containers(plan)

    def job_log(self, job: JobState) -> Iterator[str]:
        return iter(())

    @cached_property
    def _client(self) -> docker.DockerClient:
        return engine.connect()

    @cached_property
    def _info(self) -> dict[str, Any]:
        """Of the engine's machine: on macOS, a virtual one that is smaller than this."""
        with engine.attempting("describe its machine"):
            return dict(self._client.info())

    def _end_containers(self, plan: Plan) -> None:
        client = self._client
        with engine.attempting("end the containers left behind"):
            label = f"{engine.SUBMISSION_LABEL}={plan.id}"
            containers = client.containers.list(
                all=True, filters={"label": label}, ignore_removed=True
            )
            for container in containers:
                engine.signal(container, "SIGTERM")
            for container in containers:
                container.stop(timeout=math.ceil(plan.settings.grace) + 5)
                engine.remove(container)

    def _cores(self) -> list[int]:
        """Those that other submissions use least come first."""
        with engine.attempting("list its containers"):
            running = self._client.containers.list(
                filters={"label": engine.SUBMISSION_LABEL}, ignore_removed=True
            )
        use = Counter(
            core for each in running for core in each.attrs["HostConfig"]["CpusetCpus"].split(",")
        )
        affinity, count = getattr(os, "sched_getaffinity", None), self._info["NCPU"]
        cores = [core for core in (affinity(0) if affinity else range(count)) if core < count]
        return sorted(cores, key=lambda core: (use[str(core)], core))

    def _slots(self, settings: Settings) -> list[tuple[list[int], str]]:
        """The cores and GPUs of each."""
        cores = self._cores()
        gpus = Machine.detect(with_gpus=bool(settings.gpus)).gpus
        machine = Machine(len(cores), self._info["MemTotal"] // 2**20, gpus)
        share = settings.cpus or 1
        if share > 1:  # cores are given whole
            share = math.ceil(share)
        envs = slots(machine, replace(settings, cpus=share), self.description.get("parallel"))
        return [
            (
                sorted({cores[(int(n * share) + k) % len(cores)] for k in range(math.ceil(share))}),
                env.get("CUDA_VISIBLE_DEVICES", ""),
            )
            for n, env in enumerate(envs)
        ]
