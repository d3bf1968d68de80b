"""How an attempt's files and report get into the store: they are made there, or uploaded."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from cloudrl.errors import first_few
from cloudrl.model.pacing import LATE_POLL_EVERY, POLL_EVERY
from cloudrl.model.records import AttemptReport, Run, decode, encode
from cloudrl.runner.job import Job
from cloudrl.runner.outputs.mirror import Mirror
from cloudrl.runner.process import processes
from cloudrl.store.layout import FILES, LOG, METRICS, SAVES, ExperimentStore
from cloudrl.store.manifest import RunFiles
from cloudrl.store.named_output import output_name
from cloudrl.store.paths import remove, scratch_folder
from cloudrl.store.workspace import Workspace


class FolderStorage:
    """Storage in a folder, inside which the run works, so that nothing needs copying."""

    poll_every = late_poll_every = 0.5

    def __init__(self, records: ExperimentStore, run: Run, attempt: int, home: Path) -> None:
        self._records = records
        self._run = run
        self._attempt = attempt
        self.workspace = Workspace(home)
        self.attempt_folder = home / str(attempt)
        self._outcome = self.attempt_folder / "outcome.json"

    def begin(self) -> None:
        self.attempt_folder.mkdir(parents=True, exist_ok=True)

    def prepare(self, job: Job, note: Callable[[str], None]) -> None:
        run, backend = self._run, self._records.backend
        checkpoint = run.checkpoint_files
        settings, fetch = job.plan.settings, job.input_fetcher(run)
        name = output_name(self._records.name, run.key) if settings.named_output else None
        kept = job.retry(
            lambda: self.workspace.stage(backend, job.code, settings, checkpoint, fetch, name)
        )
        if kept:
            note(f"an earlier attempt changed {first_few(kept)}; --reset starts from the code's")

    def sync(self) -> None:
        """Uploads what has changed, which a folder has no need of."""

    def save_outcome(self, report: AttemptReport, torn: Collection[str]) -> None:
        """Keeps the outcome beside the files, for `salvage` should `finish` not get through."""
        with contextlib.suppress(OSError):  # on a full disk, uploading is the one way out
            self._outcome.write_bytes(encode({"report": report, "torn": list(torn)}))

    def finish(self, report: AttemptReport, torn: Collection[str]) -> None:
        """Stores the outputs, then the report. `torn` files were open as the command died."""
        self.workspace.clear()
        outputs = sum(1 for _ in self.workspace.outputs())
        self._records.write_report(self._run, self._attempt, replace(report, outputs=outputs))
        self._outcome.unlink(missing_ok=True)

    def salvage(self) -> AttemptReport | None:
        """Stores what a dead runner left. Returns its report, if it got as far as one."""
        try:
            lock = (self.attempt_folder / LOG).open("r+b")
        except (FileNotFoundError, PermissionError):
            return None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # two commands may resume at once
            if not self._adopt():
                return None
            try:
                outcome = json.loads(self._outcome.read_bytes())
            except (FileNotFoundError, json.JSONDecodeError):  # it died before, or in, the write
                self.store_unfinished()
                return None
            report = replace(decode(AttemptReport, outcome["report"]), retrying=False)
            self.finish(report, outcome["torn"])
            return report

    def store_unfinished(self) -> None:
        """Stores the files of an attempt that `salvage` has found with no report."""
        if not self._is_superseded():
            self.workspace.restore_output_name()

    def _is_superseded(self) -> bool:
        """Returns whether a later attempt has taken over, and needs what we would change."""
        return self._records.claimant(self._run, self._attempt + 1) is not None

    def _adopt(self) -> bool:
        """Takes over the attempt's folder. False if there is nothing of it here."""
        self.workspace.adopt_leftovers()
        return True


class BucketStorage(FolderStorage):
    """Storage in a bucket, to which the run's scratch folder is uploaded."""

    poll_every, late_poll_every = POLL_EVERY, LATE_POLL_EVERY

    def __init__(self, records: ExperimentStore, run: Run, attempt: int) -> None:
        # Checkpoints often hold absolute paths, so every attempt gets the same one.
        url = records.outputs_url(run, 1)
        self._home = scratch_folder() / f"run-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
        super().__init__(records, run, attempt, self._home)
        # It names the submission, as a wiped store reuses runs and their numbers.
        self._owner = self.attempt_folder / "submission"
        self._mirror = Mirror(RunFiles(records, run), attempt, self._home)
        self._prepared = False

    def begin(self) -> None:
        remove(self._home)
        super().begin()

    def prepare(self, job: Job, note: Callable[[str], None]) -> None:
        job.retry(self._mirror.restore)
        super().prepare(job, note)
        works_in_image = not job.plan.settings.code and not job.root
        if works_in_image and os.access(".", os.W_OK):
            self.workspace.link_outputs(Path.cwd() / "runs")
        else:
            self._owner.write_text(job.plan.id)
        self._prepared = True

    def sync(self) -> None:
        if not self._is_superseded():
            names = self._names()
            self._mirror.sync(names, processes.open_for_writing(processes.descendants()), join=True)

    def finish(self, report: AttemptReport, torn: Collection[str]) -> None:
        if not self._prepared:
            self._mirror.sync_log([LOG])
        elif not self._is_superseded():
            self.workspace.mend_links()  # with no rename, since `torn` holds real paths
            self._mirror.sync(self._names(), torn)
            if torn:  # the whole files are safe now, so there is time for the partial ones
                self._mirror.sync(self._names(), torn)
            if report.state != "interrupted":  # a dying host has seconds left
                self._mirror.publish(inherited_too=not report.retrying)
        self._records.write_report(self._run, self._attempt, report)
        self._owner.unlink(missing_ok=True)  # first, so that half a folder is never salvaged
        remove(self._home)

    def store_unfinished(self) -> None:
        if self._prepared and not self._is_superseded():
            self.workspace.mend_links()
            names = self._names()
            self._mirror.sync(names, self._mirror.cut_short(names))

    def _adopt(self) -> bool:
        if not self._owner.exists():
            return False
        claim = self._records.claimant(self._run, self._attempt)
        self._prepared = claim is not None and claim.submission == self._owner.read_text()
        if self._prepared:
            self._mirror.adopt()
        return self._prepared and super()._adopt()

    def _names(self) -> list[str]:
        return [*(f"{FILES}/{name}" for name in self.workspace.outputs()), LOG, METRICS, SAVES]


def storage_for(records: ExperimentStore, run: Run, attempt: int) -> FolderStorage:
    home = records.backend.local_path(records.run_prefix(run))
    if home is None:
        return BucketStorage(records, run, attempt)
    # A runner that works inside the store can use a relative path, which outlasts a rename.
    is_inside = os.getcwd() == records.backend.url()
    return FolderStorage(
        records, run, attempt, Path(records.run_prefix(run)) if is_inside else home
    )
