"""As on the local queue, a submission lives as long as the CLI that feeds its slots."""

import logging
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import docker

from cloudrl.errors import Refused
from cloudrl.queues.base import Launch, Poll
from cloudrl.queues.docker import engine
from cloudrl.queues.docker.slot import ContainerSlot
from cloudrl.queues.local.machine import Machine, slots
from cloudrl.queues.local.pool import Pool
from cloudrl.queues.presence import is_present
from cloudrl.queues.shipping import runner_bundle
from cloudrl.store.layout import ExperimentStore
from cloudrl.store.records import JobState, Plan, Run, Settings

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
        default = settings.memory // 2 if settings.memory else _SHARED_MEMORY
        return replace(settings, shared_memory=settings.shared_memory or default)

    def jobs(self, runs: list[Run]) -> list[list[int]]:
        return [[index] for index in range(len(runs))]

    def requests(self, experiment: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        return []

    def launch(self, experiment: ExperimentStore, plan: Plan, lock: int) -> Launch:
        experiment.backend.write(*runner_bundle())
        open_slots = [
            partial(ContainerSlot, self._client, experiment, plan, cores, gpus)
            for cores, gpus in self._slots(plan.settings)[: len(plan.runs)]
        ]
        return Pool(experiment, plan, open_slots)

    def poll(self, experiment: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        if is_present(experiment, plan):
            return Poll(ended=False)
        if runs:  # a killed CLI leaves containers, which must end before their runs start again
            self._end_containers(plan)
        return Poll(ended=True)

    def cancel(self, experiment: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        """The runners watch the markers."""

    def release(self, plan: Plan) -> None:
        self._end_containers(plan)

    def job_log(self, job: JobState) -> Iterator[str]:
        return iter(())

    @cached_property
    def _client(self) -> docker.DockerClient:
        return engine.connect()

    def _end_containers(self, plan: Plan) -> None:
        try:
            client = self._client
        except Refused as error:  # results must stay readable when Docker is off
            log.warning("Could not look for containers left behind. %s", error)
            return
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

    def _slots(self, settings: Settings) -> list[tuple[list[int], str]]:
        """The cores and GPUs of each."""
        with engine.attempting("describe its machine"):
            info = self._client.info()  # on macOS, a virtual machine smaller than this one
        affinity = getattr(os, "sched_getaffinity", None)
        cores = [
            c for c in sorted(affinity(0) if affinity else range(info["NCPU"])) if c < info["NCPU"]
        ]
        gpus = Machine.detect(with_gpus=bool(settings.gpus)).gpus
        machine = Machine(len(cores), info["MemTotal"] // 2**20, gpus)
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
