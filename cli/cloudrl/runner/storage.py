"""How an attempt's files get into the store: they are made there, or they are uploaded."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from cloudrl.runner import processes
from cloudrl.runner.job import Job
from cloudrl.runner.mirror import Mirror
from cloudrl.runner.workspace import Workspace
from cloudrl.store.layout import FILES, LOG, METRICS
from cloudrl.store.manifest import RunFiles
from cloudrl.store.paths import remove, scratch_folder
from cloudrl.store.records import Run, State


class InPlace:
    """The store is a folder, so the run works inside it and nothing needs copying."""

    poll_every = 0.5

    def __init__(self, job: Job, run: Run, home: Path, attempt: int) -> None:
        self._job = job
        self._run = run
        self.workspace = Workspace(home)
        self.records = home / str(attempt)
        self.records.mkdir(parents=True, exist_ok=True)

    def prepare(self, note: Callable[[str], None]) -> None:
        job, settings = self._job, self._job.plan.settings
        backend = job.experiment.backend
        run = self._run
        checkpoint = [run.checkpoint, *run.companions] if run.checkpoint else []
        kept = job.patiently(lambda: self.workspace.lay(backend, job.code, settings, checkpoint))
        if kept:
            note(
                f"an earlier attempt changed {', '.join(kept[:5])}; --reset starts from the code's"
            )

    def sync(self) -> None:
        """What is written is stored."""

    def finish(self, state: State, torn: set[str]) -> None:
        self.workspace.clear()


class Mirrored(InPlace):
    """The store is a bucket, so the run works in a scratch folder that is uploaded."""

    poll_every = 10

    def __init__(self, job: Job, run: Run, attempt: int) -> None:
        # Checkpoints often hold absolute paths, so every attempt gets the same one.
        url = job.experiment.outputs_url(run, 1)
        self._home = scratch_folder() / f"run-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
        remove(self._home)
        super().__init__(job, run, self._home, attempt)
        self._attempt = attempt
        self._mirror = Mirror(RunFiles(job.experiment, run), attempt, self._home)
        self._prepared = False

    def prepare(self, note: Callable[[str], None]) -> None:
        self._job.patiently(self._mirror.restore)
        super().prepare(note)
        works_in_image = not self._job.plan.settings.code and not self._job.root
        if works_in_image and os.access(".", os.W_OK):
            self.workspace.borrow(Path.cwd() / "runs")
        self._prepared = True

    def sync(self) -> None:
        if not self._is_superseded():
            self._mirror.sync(self._names(), processes.open_for_writing(processes.descendants()))

    def finish(self, state: State, torn: set[str]) -> None:
        """`torn` files were open for writing when the command was killed."""
        patiently = self._job.patiently
        if not self._prepared:
            patiently(lambda: self._mirror.sync_records([LOG]))
        elif not patiently(self._is_superseded):
            # Half a checkpoint must not replace a whole one, nor greet the next attempt. But a
            # file that was open all along would otherwise be lost.
            names = {os.path.relpath(path, self._home): path for path in torn}
            held = {
                path
                for name, path in names.items()
                if state == "interrupted" or self._mirror.has(name)
            }
            patiently(lambda: self._mirror.sync(self._names(), held))
            if state != "interrupted":  # a dying host has seconds left
                patiently(self._mirror.publish)
        remove(self._home)

    def _is_superseded(self) -> bool:
        """We were given up for lost, and our successor needs the parts that we would delete."""
        return self._job.experiment.claimant(self._run, self._attempt + 1) is not None

    def _names(self) -> list[str]:
        return [*(f"{FILES}/{name}" for name in self.workspace.outputs()), LOG, METRICS]


def storage_for(job: Job, run: Run, attempt: int) -> InPlace:
    home = job.experiment.backend.local_path(job.experiment.run_prefix(run))
    return InPlace(job, run, home, attempt) if home else Mirrored(job, run, attempt)
