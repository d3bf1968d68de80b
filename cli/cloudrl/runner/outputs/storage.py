"""Gets an attempt's files and report into the store: in place in a folder, or by upload to S3."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cloudrl.core.errors import first_few
from cloudrl.core.pacing import LATE_POLL_EVERY, POLL_EVERY
from cloudrl.core.records import AttemptReport, Run, Settings, State, decode, encode
from cloudrl.core.store import staging, unrecorded
from cloudrl.core.store.layout import (
    FILES,
    LOG,
    METRICS,
    MOUNT_STAMPS,
    MOUNT_USE,
    SAVES,
    ExperimentStore,
)
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.named_output import output_name
from cloudrl.core.store.paths import remove, scratch_folder
from cloudrl.core.store.stamps import stamps_at_start
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.checkpoints.files import Stamp
from cloudrl.runner.job import Job
from cloudrl.runner.outputs.full_disk import Appender
from cloudrl.runner.outputs.last_whole import Spares
from cloudrl.runner.outputs.mirror import Mirror
from cloudrl.runner.process import processes
from cloudrl.runner.secrets import Secrets


class FolderStorage:
    """Stores an attempt in a folder. The run works inside the store, so nothing is copied."""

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
        self.log = f"{self.attempt_folder}/{LOG}"
        self.metrics = Appender(self.attempt_folder / METRICS)
        self._outcome = self.attempt_folder / "outcome.json"
        self._unfinished: OSError | None = None  # why the attempt's files must be read again

    def begin(self) -> None:
        """Makes the attempt's folder."""
        os.makedirs(self.attempt_folder, exist_ok=True)
        open(self._outcome, "wb", buffering=0).close()  # while there is room

    def prepare(self, job: Job, note: Callable[[str], None]) -> None:
        """Stages the code, the inputs and the checkpoint in the run's folder."""
        if kept := self._stage(job):
            note(f"an earlier attempt changed {first_few(kept)}; --reset starts from the code's")
        try:
            self._stamp_mounts(job.plan.settings)
        except OSError as error:  # the run is then judged by the stamps of its submission
            note(f"it could not be recorded how its mounts stood: {error}")

    def restore_checkpoint(self, job: Job, note: Callable[[str], None]) -> None:
        """Starts afresh if an earlier attempt saved over the checkpoint that the command names.

        The command would train those weights for its whole length again. The other outputs go
        too, since a count of steps among them would not fit the first weights.
        """
        earlier, workspace = self._attempt - 1, self.workspace
        if earlier and (names := staging.saved_over(workspace, self._run.checkpoint_files)):
            self._secrets.mask_outputs(workspace)
            staging.set_aside(workspace, workspace.home / str(earlier) / FILES)
            self._stage(job)
            note(
                f"an earlier attempt saved over {first_few(names)}, so this one starts afresh from "
                "the original; to go on instead, set `checkpoints` and `resume_args`"
            )

    def _stamp_mounts(self, settings: Settings) -> None:
        submitted = settings.stamps or {}
        stamped = ((name, path) for name, path in settings.mounts.items() if name in submitted)
        if found := {path: stamps_at_start(path, submitted[name]) for name, path in stamped}:
            (self.attempt_folder / MOUNT_STAMPS).write_bytes(encode(found))

    def _stage(self, job: Job) -> list[str]:
        run, backend = self._run, self._records.backend
        settings, fetch = job.plan.settings, job.input_fetcher()
        name = output_name(self._records.name, run.key) if settings.named_output else None
        given = (self.workspace, backend, job.code, settings, run.checkpoint_files, fetch, name)
        kept = job.retry(lambda: staging.stage(*given))
        self._secrets.unmask_files(self.workspace, run)
        return kept

    def sync(self) -> bool:
        """Uploads what has changed. Returns whether a file awaits another sync."""
        return False

    @cached_property
    def spares(self) -> Spares:
        return Spares(self.workspace, self._secrets)

    def keep_whole(self, kind: str, files: Collection[Stamp]) -> None:
        """Keeps a whole save until a later one of its kind is stored, whatever deletes it."""
        self.spares.keep(kind, files)

    def release_whole(self) -> None:
        self.spares.release()

    def save_outcome(
        self, report: AttemptReport, torn: Collection[str], full_disk: OSError | None
    ) -> None:
        """Saves the outcome beside the files, so that `salvage` has it if `finish` fails.

        `full_disk` is the error that cut the last reading of the files short.
        """
        self._unfinished = self.metrics.error or full_disk
        try:
            with self._outcome.open("ab") as file:  # after a truncation, ext4 waits for the disk
                file.write(encode({"report": report, "torn": list(torn)}))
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
        outputs = staging.clear(self.workspace)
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
        """Builds a report from the last progress, for an outcome that the disk had no room for."""
        report = self._records.report(self._run, self._attempt, "running") or AttemptReport(state)
        reason = None if state == "succeeded" else "it ended on a full disk"
        report = replace(report, state=state, exit_code=exit_code, reason=reason)
        return replace(report, steps_per_second=None, full_disk=state == "failed")

    def store_unfinished(self) -> None:
        """Stores the files of an attempt that `salvage` has found with no report."""
        if not self._is_superseded():
            self._secrets.mask_outputs(self.workspace)
            self.spares.mask()
            staging.settle(self.workspace, self.workspace.kept())

    def _is_superseded(self) -> bool:
        """Tells whether a later attempt has been claimed, and now owns the run's files."""
        return self._records.claimant(self._run, self._attempt + 1) is not None

    def adopt(self) -> bool:
        """Takes over the attempt's folder. Returns False if this machine does not have it."""
        self.workspace.adopt_leftovers()
        return True


class BucketStorage(FolderStorage):
    """Stores an attempt in a bucket, by uploading the run's scratch folder."""

    poll_every, late_poll_every = POLL_EVERY, LATE_POLL_EVERY

    def __init__(
        self, records: ExperimentStore, run: Run, attempt: int, home: Path, secrets: Secrets
    ) -> None:
        super().__init__(records, run, attempt, home, secrets)
        # It names the submission, as a wiped store reuses runs and their numbers.
        self._owner = self.attempt_folder / "submission"
        self._mirror = Mirror(RunFiles(records, run), attempt, self.workspace, secrets)
        self._held = self.attempt_folder / "held.jsonl"  # for a runner that takes over
        self._prepared = False
        self._open_files: set[str] = set()

    def begin(self) -> None:
        remove(self.workspace.home)
        self.workspace.adopt_leftovers()  # there are none now
        super().begin()

    def prepare(self, job: Job, note: Callable[[str], None]) -> None:
        job.retry(self._mirror.restore)
        super().prepare(job, note)
        if not self._link_image_outputs(job):
            self._owner.write_text(job.plan.id)
        self._prepared = True

    def prepare_copy(self, job: Job) -> None:
        """Stages the code and the inputs on a node that leaves the storing to its gang's lead."""
        self._stage(job)
        self._link_image_outputs(job)

    def _link_image_outputs(self, job: Job) -> bool:
        """Returns whether the command works in the image's own folder, and keeps outputs there."""
        works_in_image = not (job.plan.settings.code or job.project) and os.access(".", os.W_OK)
        if works_in_image:
            staging.link_outputs(self.workspace, Path.cwd() / "runs")
        return works_in_image

    def sync(self) -> bool:
        if self._is_superseded():
            return False
        names, before = self._names(), self._open_files
        self._open_files = processes.open_for_writing(processes.descendants())
        self._mirror.sync(names, self._open_files, join=True)
        # Such a file is stored once it has been open at two syncs.
        newly_open = self._open_files - before
        return any(map(self.workspace.name_of, filter(os.path.isabs, newly_open)))

    def keep_whole(self, kind: str, files: Collection[Stamp]) -> None:
        super().keep_whole(kind, files)
        self._mirror.holds.add(kind, files)
        with self._held.open("ab") as stream:
            stream.write(encode([kind, list(files)]) + b"\n")

    def release_whole(self) -> None:
        super().release_whole()
        self._mirror.release()
        self._held.unlink(missing_ok=True)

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
        remove(self.workspace.home)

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
            lines = self._held.read_bytes().split(b"\n")[:-1] if self._held.exists() else []
            for kind, files in map(json.loads, lines):
                self._mirror.holds.add(kind, [Stamp(*each) for each in files])
        return self._prepared

    def _names(self) -> list[str]:
        outputs = (f"{FILES}/{name}" for name in self.workspace.kept())
        logs = (path.name for path in self.attempt_folder.glob("node-*.log"))
        return [*outputs, LOG, *logs, METRICS, SAVES, MOUNT_STAMPS, MOUNT_USE]


def storage_for(
    records: ExperimentStore, run: Run, attempt: int, secrets: Secrets
) -> FolderStorage:
    """Returns the storage of an attempt, which need not have begun."""
    prefix = records.run_prefix(run)
    # A runner that works inside the store can use a relative path, which outlasts a rename.
    url = records.backend.url()
    is_inside = "://" not in url and os.getcwd() == url
    home = Path(prefix) if is_inside else records.backend.local_path(prefix)
    if home is None:
        # Checkpoints often hold absolute paths, so every attempt gets the same one.
        name = hashlib.sha256(records.outputs_url(run, 1).encode()).hexdigest()[:16]
        return BucketStorage(records, run, attempt, scratch_folder() / f"run-{name}", secrets)
    return FolderStorage(records, run, attempt, home, secrets)
