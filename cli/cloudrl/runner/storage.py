"""How an attempt's files get into the store: they are made there, or they are uploaded."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cloudrl.errors import CloudrlError
from cloudrl.runner import processes
from cloudrl.runner.job import Job
from cloudrl.runner.mirror import Mirror
from cloudrl.runner.shutdown import Shutdown
from cloudrl.runner.workspace import Workspace
from cloudrl.store.layout import FILES, LOG, METRICS
from cloudrl.store.manifest import RunFiles
from cloudrl.store.paths import remove, scratch_folder
from cloudrl.store.records import Run, State

OUTAGE_PATIENCE = 600

Result = TypeVar("Result")


class InPlace:
    """The store is a folder, so the run works inside it and nothing needs copying."""

    poll_every = 0.5

    def __init__(self, job: Job, home: Path, attempt: int) -> None:
        self._job = job
        self.workspace = Workspace(home)
        self.records = home / str(attempt)
        self.records.mkdir(parents=True, exist_ok=True)
        self.torn: set[str] = set()

    def prepare(self) -> None:
        job, settings = self._job, self._job.plan.settings
        self.workspace.lay(job.experiment.backend, job.code, settings.code, settings.inputs)

    def sync(self, read_metrics: Callable[[], None]) -> None:
        """What is written is stored."""

    def finish(self, state: State) -> None:
        self.workspace.clear()


class Mirrored(InPlace):
    """The store is a bucket, so the run works in a scratch folder that is uploaded."""

    poll_every = 10

    def __init__(self, job: Job, run: Run, attempt: int) -> None:
        # Checkpoints often hold absolute paths, so every attempt gets the same one.
        url = job.experiment.outputs_url(run, 1)
        self._home = scratch_folder() / f"run-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
        remove(self._home)
        super().__init__(job, self._home, attempt)
        self._run = run
        self._attempt = attempt
        self._mirror = Mirror(RunFiles(job.experiment, run), attempt, self._home)
        self._prepared = False

    def prepare(self) -> None:
        patiently(self._mirror.restore, self._job.shutdown)
        super().prepare()
        works_in_image = not self._job.plan.settings.code and not self._job.root
        if works_in_image and os.access(".", os.W_OK):
            self.workspace.borrow(Path.cwd() / "runs")
        self._prepared = True

    def sync(self, read_metrics: Callable[[], None]) -> None:
        if self._job.experiment.claimant(self._run, self._attempt + 1):
            return  # given up for lost; our successor needs the parts that we would replace
        read_metrics()
        self._mirror.sync(self._names(), processes.open_for_writing(processes.descendants()))

    def finish(self, state: State) -> None:
        shutdown = self._job.shutdown
        if not self._prepared:
            patiently(lambda: self._mirror.sync_records([LOG]), shutdown)
        else:
            patiently(lambda: self._mirror.sync(self._names(), self.torn), shutdown)
            if state != "interrupted":  # a dying host has seconds left
                patiently(self._mirror.publish, shutdown)
        remove(self._home)

    def _names(self) -> list[str]:
        return [*(f"{FILES}/{name}" for name in self.workspace.outputs()), LOG, METRICS]


def storage_for(job: Job, run: Run, attempt: int) -> InPlace:
    home = job.experiment.backend.local_path(job.experiment.run_prefix(run))
    return InPlace(job, home, attempt) if home else Mirrored(job, run, attempt)


def patiently(action: Callable[[], Result], shutdown: Shutdown) -> Result:
    """Outlast an outage of the store: hours of training may depend on this one write."""
    deadline = time.monotonic() + OUTAGE_PATIENCE
    pause = 1.0
    while True:
        try:
            return action()
        except CloudrlError as error:
            if not error.transient or shutdown.reason or time.monotonic() > deadline:
                raise
            print(f"cloudrl: {error}; trying again in {pause:g} s", file=sys.stderr, flush=True)
            shutdown.wait(pause)
            pause = min(pause * 2, 30)
