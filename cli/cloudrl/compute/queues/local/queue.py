"""The local queue. A plan is one job, which lives as long as the command and its runners."""

import shutil
from pathlib import Path
from typing import Any

from cloudrl.compute.queues.base import Capabilities, Handle, Layout, Poll, Queue
from cloudrl.compute.queues.local.allocator import Allocator
from cloudrl.compute.queues.local.gpus import check_gpu_memory
from cloudrl.compute.queues.local.machine import Machine, allocator_for, slots
from cloudrl.compute.queues.local.node import LocalEnvironment
from cloudrl.compute.queues.local.pool import Pool
from cloudrl.compute.queues.local.slot import ProcessSlot
from cloudrl.compute.queues.plan_lock import has_left
from cloudrl.compute.queues.secrets import secret_values
from cloudrl.core.errors import Refused
from cloudrl.core.records import Plan, Run, Settings
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.paths import FollowedFolder
from cloudrl.runner.process.display import NO_XVFB


class LocalQueue(Queue):
    can = Capabilities(remote=False, environment="submitter")

    def __init__(self, description: dict[str, Any], root: Path) -> None:
        super().__init__(description, root)
        self._root = FollowedFolder(str(root))
        self._pool: Pool[dict[str, str]] | None = None

    def resolve(self, settings: Settings) -> Settings:
        if settings.virtual_display and not shutil.which("Xvfb"):
            raise Refused(NO_XVFB)
        self._allocator(settings)
        return settings

    def layout(self, settings: Settings, count: int) -> Layout:
        check_gpu_memory(settings)
        return Layout([list(range(count))])

    def capacity(self, settings: Settings) -> int:
        return self._allocator(settings).size

    def start(self, records: ExperimentStore, plan: Plan, lock: int) -> Handle:
        secrets, root = secret_values(plan.settings), FollowedFolder.open(self._root.path)

        def open_slot(share: dict[str, str]) -> ProcessSlot:
            job = LocalEnvironment.describe(records, plan, root=root.path)
            return ProcessSlot.start(job, share | secrets, lock)

        self._pool = self._pool or Pool(self._allocator(plan.settings))
        return self._pool.add(records, plan, open_slot)

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        return Poll(ended=has_left(records, plan))

    def _allocator(self, settings: Settings) -> Allocator[dict[str, str]]:
        machine = Machine.detect(with_gpus=bool(settings.gpus))
        envs = slots(machine, settings, self.description.get("parallel"))
        shares = [(env, env.get("CUDA_VISIBLE_DEVICES", ""), ()) for env in envs]
        return allocator_for(machine, settings, shares)
