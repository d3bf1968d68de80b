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

from cloudrl.core.errors import first_few
from cloudrl.core.pacing import LATE_POLL_EVERY, POLL_EVERY
from cloudrl.core.records import AttemptReport, Run, State, decode, encode
from cloudrl.core.store import unrecorded
from cloudrl.core.store.layout import FILES, LOG, METRICS, SAVES, ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.named_output import output_name
from cloudrl.core.store.paths import remove, scratch_folder
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.job import Job
from cloudrl.runner.outputs.full_disk import Appender
from cloudrl.runner.outputs.mirror import Mirror
from cloudrl.runner.process import processes
from cloudrl.runner.secrets import Secrets


class FolderStorage:
    """Storage in a folder, inside which the run works, so that nothing needs copying."""

    poll_every = late_poll_every = 0.5

    def __init__(
        self, records: ExperimentStore, run: Run, attempt: int, home: Path, secrets: Secrets
    ) -> None:
        self._secrets = secrets
        self._records = records
        self.backend = records.backend
        self._run = run
        self._attempt = attempt
        self.workspace = Workspace(home)
        self.attempt_folder = home / str(attempt)
        self.metrics = Appender(self.attempt_folder / METRICS)
        self._outcome = self.attempt_folder / "outcome.json"
        self._unfinished: OSError | None = None  # why the attempt's files must be read again

    def begin(self) -> None:
        self.attempt_folder.mkdir(parents=True, exist_ok=True)
        self._outcome.touch()  # while there is room

    def prepare(self, job: Job, note: Callable[[str], None]) -> None:
        run, backend = self._run, self._records.backend
        checkpoint = run.checkpoint_files
        settings, fetch = job.plan.settings, job.input_fetcher()
        name = output_name(self._records.name, run.key) if settings.named_output else None
        kept = job.retry(
            lambda: self.workspace.stage(backend, job.code, settings, checkpoint, fetch, name)
        )
        self._secrets.unmask_files(self.workspace, run)
        if kept:
            note(f"an earlier attempt changed {first_few(kept)}; --reset starts from the code's")

    def sync(self) -> bool:
        """Uploads what has changed, which a folder has no need of. True if more is to come."""
        return False

    def save_outcome(
        self, report: AttemptReport, torn: Collection[str], full_disk: OSError | None
    ) -> None:
        """Keeps the outcome beside the files, for `salvage` should `finish` not get through.

        `full_disk` is what kept the last reading of the files from being whole.
        """
        self._unfinished = self.metrics.error or full_disk
        try:
            self._outcome.write_bytes(encode({"report": report, "torn": list(torn)}))
            is_whole = not self._unfinished
        except OSError:
            is_whole = False
        if not is_whole:
            with contextlib.suppress(OSError):  # `finish` may get through, or tells why not
                self._outcome = unrecorded.mark(self._outcome, report.state, report.exit_code)

    def finish(self, report: AttemptReport, torn: Collection[str]) -> None:
        """Stores the outputs, then the report. `torn` files were open as the command died."""
        if self._unfinished:
            raise self._unfinished
        self.workspace.clear()
        outputs = sum(1 for _ in self.workspace.outputs())
        self._records.write_report(self._run, self._attempt, replace(report, outputs=outputs))
        self._outcome.unlink(missing_ok=True)

    def salvage(self, read_again: Callable[[AttemptReport], AttemptReport]) -> AttemptReport | None:
        """Stores what a dead runner left. Returns its report, if its command had ended."""
        try:
            lock = (self.attempt_folder / LOG).open("r+b")
        except (FileNotFoundError, PermissionError):
            return None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # two commands may resume at once
            if not self.adopt():
                return None
            marked = unrecorded.find(self.attempt_folder)
            self._outcome = marked or self._outcome
            try:
                outcome = json.loads(self._outcome.read_bytes())
                report, torn = decode(AttemptReport, outcome["report"]), outcome["torn"]
            except (FileNotFoundError, json.JSONDecodeError):  # it died before, or in, the write
                self.store_unfinished()
                if not marked:
                    return None
                report, torn = self._report_of(*unrecorded.ending(marked)), []
            if marked:
                self.store_unfinished()
                report = read_again(report)
            report = replace(report, retrying=False)
            self.finish(report, torn)
            return report

    def _report_of(self, state: State, exit_code: int | None) -> AttemptReport:
        """Makes up for an outcome that there was no room for, from the last progress."""
        report = self._records.report(self._run, self._attempt, "running") or AttemptReport(state)
        reason = None if state == "succeeded" else "it ended on a full disk"
        report = replace(report, state=state, exit_code=exit_code, reason=reason)
        return replace(report, steps_per_second=None, full_disk=state == "failed")

    def store_unfinished(self) -> None:
        """Stores the files of an attempt that `salvage` has found with no report."""
        if not self._is_superseded():
            self._secrets.mask_outputs(self.workspace)
            self.workspace.settle()

    def _is_superseded(self) -> bool:
        """Returns whether a later attempt has taken over, and needs what we would change."""
        return self._records.claimant(self._run, self._attempt + 1) is not None

    def adopt(self) -> bool:
        """Takes over the attempt's folder. False if there is nothing of it here."""
        self.workspace.adopt_leftovers()
        return True


class BucketStorage(FolderStorage):
    """Storage in a bucket, to which the run's scratch folder is uploaded."""

    poll_every, late_poll_every = POLL_EVERY, LATE_POLL_EVERY

    def __init__(self, records: ExperimentStore, run: Run, attempt: int, secrets: Secrets) -> None:
        # Checkpoints often hold absolute paths, so every attempt gets the same one.
        url = records.outputs_url(run, 1)
        self._home = scratch_folder() / f"run-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
        super().__init__(records, run, attempt, self._home, secrets)
        # It names the submission, as a wiped store reuses runs and their numbers.
        self._owner = self.attempt_folder / "submission"
        self._mirror = Mirror(RunFiles(records, run), attempt, self.workspace, secrets)
        self._prepared = False
        self._open_files: set[str] = set()

    def begin(self) -> None:
        remove(self._home)
        self.workspace.adopt_leftovers()  # there are none now
        super().begin()

    def prepare(self, job: Job, note: Callable[[str], None]) -> None:
        job.retry(self._mirror.restore)
        super().prepare(job, note)
        works_in_image = not job.plan.settings.code and not job.project
        if works_in_image and os.access(".", os.W_OK):
            self.workspace.link_outputs(Path.cwd() / "runs")
        else:
            self._owner.write_text(job.plan.id)
        self._prepared = True

    def sync(self) -> bool:
        if self._is_superseded():
            return False
        names, before = self._names(), self._open_files
        self._open_files = processes.open_for_writing(processes.descendants())
        self._mirror.sync(names, self._open_files, join=True)
        # Such a file is stored once it has been open at two syncs.
        newly_open = self._open_files - before
        return any(map(self.workspace.name_of, filter(os.path.isabs, newly_open)))

    def finish(self, report: AttemptReport, torn: Collection[str]) -> None:
        if not self._prepared:
            self._mirror.sync_log([LOG])
        elif not self._is_superseded():
            self._mirror.sync(self._names(), torn)
            if torn:  # the whole files are safe now, so there is time for the partial ones
                self._mirror.sync(self._names(), torn)
            if report.state != "interrupted":  # a dying host has seconds left
                self._mirror.publish(inherited_too=not report.retrying)
            if self.metrics.backlog:
                self._mirror.append(METRICS, bytes(self.metrics.backlog))
        self._records.write_report(self._run, self._attempt, report)
        self._owner.unlink(missing_ok=True)  # first, so that half a folder is never salvaged
        remove(self._home)

    def store_unfinished(self) -> None:
        if self._prepared and not self._is_superseded():
            names = self._names()
            self._mirror.sync(names, self._mirror.cut_short(names))

    def adopt(self) -> bool:
        if not self._owner.exists():
            return False
        claim = self._records.claimant(self._run, self._attempt)
        self._prepared = claim is not None and claim.submission == self._owner.read_text()
        if self._prepared:
            super().adopt()
            self._mirror.adopt()
        return self._prepared

    def _names(self) -> list[str]:
        return [*(f"{FILES}/{name}" for name in self.workspace.kept()), LOG, METRICS, SAVES]


def storage_for(
    records: ExperimentStore, run: Run, attempt: int, secrets: Secrets
) -> FolderStorage:
    home = records.backend.local_path(records.run_prefix(run))
    if home is None:
        return BucketStorage(records, run, attempt, secrets)
    # A runner that works inside the store can use a relative path, which outlasts a rename.
    is_inside = os.getcwd() == records.backend.url()
    return FolderStorage(
        records, run, attempt, Path(records.run_prefix(run)) if is_inside else home, secrets
    )
