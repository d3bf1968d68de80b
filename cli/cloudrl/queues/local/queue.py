"""A submission on this machine is one job, which lives as long as the CLI and its runners."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cloudrl.errors import Refused
from cloudrl.model.records import JobState, Plan, Run, Settings
from cloudrl.queues.base import Launch, Poll
from cloudrl.queues.local.machine import Machine, check_gpu_memory, slots
from cloudrl.queues.local.pool import Pool
from cloudrl.queues.local.slot import ProcessSlot
from cloudrl.queues.presence import is_present
from cloudrl.queues.secrets import secret_values
from cloudrl.runner.process.display import NO_XVFB
from cloudrl.store.layout import ExperimentStore
from cloudrl.store.paths import FollowedFolder


class LocalQueue:
    remote = False

    def __init__(self, description: dict[str, Any], root: Path) -> None:
        self.description = description
        self._root = FollowedFolder(str(root))

    def resolve(self, settings: Settings) -> Settings:
        if settings.virtual_display and not shutil.which("Xvfb"):
            raise Refused(NO_XVFB)
        self._slots(settings)
        return replace(settings, image=None, pack=None)

    def check(self, settings: Settings, count: int) -> None:
        check_gpu_memory(settings)

    def hourly(self, settings: Settings, count: int) -> None:
        return None

    def jobs(self, settings: Settings, count: int) -> list[list[int]]:
        return [list(range(count))]

    def requests(self, records: ExperimentStore, plan: Plan) -> list[dict[str, Any]]:
        return []

    def launch(self, records: ExperimentStore, plan: Plan, lock: int) -> Launch:
        def arguments() -> list[str]:
            where = [records.store.url, records.project, records.name, plan.id]
            return [*where, self._root.path]

        needed = self._slots(plan.settings)[: len(plan.runs)]
        secrets = secret_values(plan.settings)
        return Pool(
            records,
            plan,
            [partial(ProcessSlot, arguments, env | secrets, lock) for env in needed],
        )

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        return Poll(ended=is_present(records, plan) is False)

    def cancel(self, records: ExperimentStore, plan: Plan, runs: list[Run] | None) -> None:
        # Runners watch the markers. But another machine may have died unseen, holding its runs
        # for ever, and this is how a user takes them back.
        if runs is None and is_present(records, plan) is None:
            records.close(plan.id, {})

    def release(self, plan: Plan) -> None:
        """It leaves nothing behind."""

    def job_log(self, job: JobState) -> Iterator[str]:
        return iter(())

    def _slots(self, settings: Settings) -> list[dict[str, str]]:
        machine = Machine.detect(with_gpus=bool(settings.gpus))
        return slots(machine, settings, self.description.get("parallel"))
