"""Follows an attempt's metrics, for its report, its stop rules and its checkpoints."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

from cloudrl.core.metrics.points import Point, Segment
from cloudrl.core.metrics.seeds import SeedMeans, averaged
from cloudrl.core.pruning import Pruning
from cloudrl.core.records import AttemptReport, Run, Settings, decode
from cloudrl.core.resume_args import asks_for_the_rest, resume_args_of
from cloudrl.core.stop_rule import StopRule
from cloudrl.core.store.layout import SAVES
from cloudrl.core.store.metrics import as_lines
from cloudrl.runner.checkpoints.aside import leave_only_whole
from cloudrl.runner.checkpoints.files import SavedFiles
from cloudrl.runner.checkpoints.retention import Checkpoints
from cloudrl.runner.checkpoints.sharded import Census, ShardedCheckpoints
from cloudrl.runner.checkpoints.whole import AreClosed, Start, WholeCheckpoints, starts_in
from cloudrl.runner.earlier_attempts import Endings
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.monitor.last_values import LastValues
from cloudrl.runner.monitor.restarts import EarlierSteps, StartOver, StepShift, start_over_warning
from cloudrl.runner.monitor.stop import Pruner, StopChecker
from cloudrl.runner.outputs.full_disk import is_full
from cloudrl.runner.outputs.recovery import recover_points
from cloudrl.runner.outputs.storage import FolderStorage
from cloudrl.runner.secrets import Secrets

_UNREAD = "metrics could not be read"
_UNSCORED = "checkpoints could not be scored, so no more are deleted"
_UNSEALED = "it could not be recorded which checkpoints are whole"
NO_ROOM_TO_SCORE = "its last checkpoints could not be scored, as the disk was full"
_MOST_SKIPS = 5  # among a run's warnings; its log has them all


class Observers:
    """Passes new points to all that need them. An error is noted once, and training goes on."""

    def __init__(
        self,
        settings: Settings,
        run: Run,
        storage: FolderStorage,
        secrets: Secrets,
        note: Callable[[str], None],
    ) -> None:
        self._workspace = storage.workspace
        self._record = storage.metrics
        self._recover = partial(recover_points, storage, settings)
        self._secrets = secrets
        self._note = note
        self._rules = [decode(StopRule, rule) for rule in settings.stop]
        self._storage = storage
        self._checkpoints: Checkpoints | None = None
        self._whole: WholeCheckpoints | None = None
        self._sharded: ShardedCheckpoints | None = None
        if rule := settings.checkpoints:
            journal = storage.attempt_folder / SAVES
            files = SavedFiles(self._workspace, rule["glob"], journal, secrets)
            self._checkpoints = Checkpoints(rule, files, note)
            if settings.node_count > 1:
                self._sharded = ShardedCheckpoints(files, self._checkpoints.groups, storage)
                self._checkpoints.unproven = self._sharded.unproven
            self._whole = self._sharded or WholeCheckpoints(files, self._checkpoints.groups)
        self._resume_args = resume_args_of(run, settings)
        self._start: Start | None = None
        self._shift: StepShift | None = None
        self._earlier_seconds = 0.0
        self._failures: set[str] = set()
        self.full_disk: OSError | None = None  # if that kept the last reading from being whole
        self._is_cut_short = False
        self.skipped: list[str] = []  # what could not be read of the metric files, and why
        self._reader = MetricReader(self._workspace.path, self._on_skip, settings, storage.log)
        self._last_values = LastValues(None)
        self._means: dict[str, SeedMeans] = {}  # by writer
        self._lock = threading.Lock()
        self.stop = StopChecker(self._rules)
        self.pruner = Pruner(decode(Pruning, run.pruning) if run.pruning else None)
        self.earlier_steps = EarlierSteps()
        self._start_over = StartOver(self.earlier_steps)
        self.warnings: list[str] = []

    def continue_from(
        self,
        attempt: int,
        earlier: AttemptReport | None,
        history: list[Segment],
        saves: list[bytes],
    ) -> None:
        """Restores the state in which `attempt` ended. Before a first attempt that number is 0."""
        self._last_values = LastValues(earlier)
        self.pruner.is_retry = attempt > 0
        if attempt and (earlier is None or earlier.exit_code is None):
            with self._noting("the last points of the attempt before could not be recovered"):
                starts = starts_in(map(json.loads, saves))
                history += self._recover(history, attempt, self._secrets, starts)
                self._replay(averaged([each for each in history if each.attempt == attempt]))
        history = averaged(history)
        self.earlier_steps.learn(history)
        with self._noting(_UNREAD):
            outputs = self._workspace.outputs() if attempt or not self._workspace.was_empty else ()
            self._reader.skip({*outputs, *self._workspace.code})
        if self._checkpoints:
            with self._noting(_UNSCORED):
                listed = earlier.checkpoints if earlier else []
                self._checkpoints.continue_from(attempt + 1, saves, listed, history)

    def choose_start(self, saves: list[bytes], earlier: Endings) -> Start | None:
        """Returns the checkpoint that `resume_args` are to name, after `continue_from`."""
        self._earlier_seconds = earlier.seconds
        with self._sealing() as whole:
            journal = list(map(json.loads, saves))
            if whole and self._checkpoints:
                aside = (self._storage, whole, self._checkpoints.rescan, self._note)
                self._reader.skip(leave_only_whole(*aside, journal, earlier.failed))
            latest = whole and whole.latest(journal, earlier.failed)
            if whole and latest and self._checkpoints and self._resume_args:
                (save, step), the_rest = latest, asks_for_the_rest(self._resume_args)
                self._start = Start(save.model.path, step, the_rest, save.is_step or the_rest)
                self._shift = StepShift(self._start, self.earlier_steps)
                whole.begin_from(self._start)
                self._checkpoints.begin_from(self._start)
        return self._start

    def watch(self, are_closed: AreClosed) -> None:
        """Reads while the command runs, and seals the checkpoints that are whole."""
        self.read()
        with self._sealing() as whole:
            if whole:
                whole.counts_again = self._shift.counts_again if self._shift else None
                whole.look(are_closed)

    def watch_nodes(self, unfinished_files: Callable[[], Collection[str] | None]) -> None:
        """Does as `watch` for a gang. Its nodes are asked first, and with no lock held."""
        sharded, census = self._sharded, None
        if sharded and sharded.awaits_census:
            reading, unfinished = sharded.reading, unfinished_files()
            census = None if unfinished is None else Census(reading, unfinished)
        self.read()
        with self._sealing() as whole:
            if whole and sharded:
                sharded.counts_again = self._shift.counts_again if self._shift else None
                sharded.look_with(census)

    def conclude(self, ended_well: bool, answered_sigterm: bool, has_failed: bool) -> None:
        """Seals what the way in which the command ended shows to be whole."""
        with self._sealing() as whole:
            if whole and self._sharded and self._checkpoints:
                self._sharded.conclude(ended_well, answered_sigterm, has_failed)
                if self._storage.spares.put_back(self._sharded.is_whole):
                    self._checkpoints.rescan()
                self._storage.spares.mask()
                self.score_checkpoints(ended_well)
            elif whole and answered_sigterm:
                whole.seal_answer()

    def recall_whole(self, saves: list[bytes], ended_well: bool) -> None:
        """Tells which of a gang's checkpoints are whole, for a report that is made afterwards."""
        with self._sealing() as whole:
            if whole and self._sharded:
                self._sharded.recall(list(map(json.loads, saves)), failed=())
        self.conclude(ended_well, answered_sigterm=False, has_failed=not ended_well)

    def note_stop(self) -> None:
        """Notes how the checkpoints stand, just before the command is told to stop."""
        with self._sealing() as whole:
            if whole:
                self.score_checkpoints(finished=False)
                whole.note_stop()

    def read(self, final: bool = False, finished: bool = False, torn: Collection[str] = ()) -> None:
        """Records new points, and scores and prunes checkpoints.

        `final` is set once the command has ended, and `finished` if it exited with 0.
        """
        with self._lock:
            self._is_cut_short, self.full_disk = final and not finished, None
            with self._noting(_UNREAD):
                self._read_metrics(final)
            self.score_checkpoints(finished, torn)
            if final and self.full_disk:
                self.warnings.append(NO_ROOM_TO_SCORE)

    def score_checkpoints(self, finished: bool, torn: Collection[str] = ()) -> None:
        if self._checkpoints and _UNSCORED not in self._failures:
            with self._noting(_UNSCORED, waits_for_room=True):
                self._checkpoints.update(finished, torn)

    def has_a_file_changed(self) -> bool:
        with self._lock:
            return self._reader.next_has_changed()

    def describe(self, report: AttemptReport) -> AttemptReport:
        """Returns the report with the observed step, metrics, checkpoints and warnings added."""
        with self._lock:
            step, metrics = self._last_values.step_and_metrics()
            secondary, stepless = self._last_values.secondary, self._last_values.stepless
        seen: dict[str, Any] = {"step": step, "metrics": metrics, "checkpoints": self.checkpoints()}
        warnings = list(dict.fromkeys([*report.warnings, *self.warnings]))
        return replace(report, **seen, secondary=secondary, stepless=stepless, warnings=warnings)

    def step_and_metrics(self) -> tuple[int | None, dict[str, float | str]]:
        with self._lock:
            return self._last_values.step_and_metrics()

    def checkpoints(self) -> list[dict[str, Any]]:
        with self._lock, self._noting(_UNSCORED):
            return self._checkpoints.listed() if self._checkpoints else []
        return []

    def _replay(self, segments: list[Segment]) -> None:
        """Applies the last values and the stop rules to the points of a killed runner."""
        stop = StopChecker(self._rules)
        for _, writer, points in segments:
            stop.see(writer, points)
            self._last_values.see(writer, points)
        self._last_values.end_attempt()
        stop.check_across_files()
        if stop.met:
            self.stop = stop

    def _read_metrics(self, final: bool) -> None:
        began = time.time()
        self._record.write()  # any backlog
        for found in self._reader.read(self._workspace.outputs(self._reader.wants), final):
            writer, points = self._secrets.redact_in_points(*found)
            points = self._shift(writer, points) if self._shift else points
            self._record.write(as_lines(writer, points))
            self._see(writer, self._means.setdefault(writer, SeedMeans()).see(points), began)
        for writer, means in self._means.items() if final else ():
            self._see(writer, means.finish(), began)
        self.stop.check_across_files()
        if final and not self._last_values.step_and_metrics()[1]:
            for message in self._reader.empty_files():
                self._on_skip(message)

    def _see(self, writer: str, points: list[Point], began: float) -> None:
        if not points:
            return
        self._last_values.see(writer, points)
        self.stop.see(writer, points)
        self.pruner.see(writer, points)
        if self._start_over.see(points):
            lost = self.earlier_steps.furthest, self._earlier_seconds
            self.warnings.append(start_over_warning(*lost, self._start, bool(self._resume_args)))
            self._note(self.warnings[-1])
        if self._checkpoints and self._whole:
            self._checkpoints.points.add(writer, points, began)
            self._whole.see(points)

    def _on_skip(self, message: str) -> None:
        message = self._secrets.redact_in_text(message)
        self._note(message)
        is_expected = self._is_cut_short and "cut off" in message
        if len(self.skipped) < _MOST_SKIPS and not is_expected:
            self.skipped.append(message)
            self.warnings.append(message)

    @contextlib.contextmanager
    def _sealing(self) -> Iterator[WholeCheckpoints | None]:
        with self._lock, self._noting(_UNSEALED, waits_for_room=True):
            yield None if _UNSCORED in self._failures else self._whole  # which ends the scans

    @contextlib.contextmanager
    def _noting(self, failure: str, waits_for_room: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (it is told, and the training matters more)
            if is_full(error):
                self.full_disk = cast(OSError, error)
            if failure not in self._failures and not (waits_for_room and is_full(error)):
                self._failures.add(failure)
                self.warnings.append(self._secrets.redact_in_text(f"{failure} ({error!r})"))
                self._note(self.warnings[-1])
