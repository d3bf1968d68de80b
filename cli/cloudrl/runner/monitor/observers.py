"""Follows an attempt's metrics, for its report, its stop rules and its checkpoints."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from cloudrl.model.points import Segment
from cloudrl.model.pruning import Pruning
from cloudrl.model.records import AttemptReport, Run, Settings, decode
from cloudrl.model.stop_rule import StopRule
from cloudrl.runner.checkpoints.files import SavedFiles
from cloudrl.runner.checkpoints.keeper import Checkpoints
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.monitor.last_values import LastValues
from cloudrl.runner.monitor.pruner import Pruner
from cloudrl.runner.monitor.start_over import StartOver
from cloudrl.runner.monitor.stop import StopChecker
from cloudrl.runner.outputs.recovery import recover_points
from cloudrl.runner.outputs.storage import FolderStorage
from cloudrl.runner.secrets import Secrets
from cloudrl.store.layout import LOG, METRICS, SAVES
from cloudrl.store.metrics import as_lines

_UNREAD = "metrics could not be read"
_UNSCORED = "checkpoints could not be scored, so no more are deleted"


class Observers:
    """The watchers of an attempt. An error in one is noted once, and the training goes on."""

    def __init__(
        self,
        settings: Settings,
        run: Run,
        storage: FolderStorage,
        secrets: Secrets,
        note: Callable[[str], None],
    ) -> None:
        self._workspace = storage.workspace
        self._metrics_file = storage.attempt_folder / METRICS
        self._recover = partial(recover_points, storage, settings)
        self._secrets = secrets
        self._note = note
        self._rules = [decode(StopRule, rule) for rule in settings.stop]
        self._checkpoints = None
        if rule := settings.checkpoints:
            journal = storage.attempt_folder / SAVES
            files = SavedFiles(self._workspace, rule["glob"], journal, secrets)
            self._checkpoints = Checkpoints(rule, files, note)
        self._failures: set[str] = set()
        log = str(storage.attempt_folder / LOG)
        self._reader = MetricReader(str(self._workspace.folder), note, settings, log)
        self._last_values = LastValues(None)
        self._lock = threading.Lock()
        self.stop = StopChecker(self._rules)
        self.pruner = Pruner(decode(Pruning, run.pruning) if run.pruning else None)
        self.start_over = StartOver()
        self.warnings: list[str] = []

    def continue_from(
        self,
        attempt: int,
        earlier: AttemptReport | None,
        history: list[Segment],
        saves: list[bytes],
    ) -> None:
        """Takes up where `attempt` ended, which is 0 for a first one."""
        self._last_values = LastValues(earlier)
        if attempt and (earlier is None or earlier.exit_code is None):
            with self._noting("the last points of the attempt before could not be recovered"):
                history += self._recover(history, attempt, self._secrets)
                self._replay([each for each in history if each.attempt == attempt])
        self.start_over.learn(history)
        with self._noting(_UNREAD):
            self._reader.skip({*self._workspace.outputs(), *self._workspace.code})
        if self._checkpoints:
            with self._noting(_UNSCORED):
                listed = earlier.checkpoints if earlier else []
                self._checkpoints.continue_from(attempt + 1, saves, listed, history)

    def read(self, final: bool = False, finished: bool = False, torn: Collection[str] = ()) -> None:
        """Records new points and prunes. `final` after the command, `finished` if it ended well."""
        with self._lock:
            with self._noting(_UNREAD):
                self._read_metrics(final)
            if self._checkpoints and _UNSCORED not in self._failures:
                with self._noting(_UNSCORED):
                    self._checkpoints.update(finished, torn)

    def step_and_metrics(self) -> tuple[int | None, dict[str, float | str]]:
        with self._lock:
            return self._last_values.step_and_metrics()

    def secondary_metrics(self) -> list[str]:
        with self._lock:
            return self._last_values.secondary

    def checkpoints(self) -> list[dict[str, Any]]:
        with self._lock, self._noting(_UNSCORED):
            return self._checkpoints.listed() if self._checkpoints else []
        return []

    def _replay(self, segments: list[Segment]) -> None:
        """Does with a killed runner's points what it would have done."""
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
        for found in self._reader.read(self._workspace.outputs(self._reader.wants), final):
            writer, points = self._secrets.redact_in_points(*found)
            with self._metrics_file.open("ab") as stream:
                stream.write(as_lines(writer, points))
            self._last_values.see(writer, points)
            self.stop.see(writer, points)
            self.pruner.see(writer, points)
            if warning := self.start_over.see(writer, points):
                self.warnings.append(warning)
                self._note(warning)
            if self._checkpoints:
                self._checkpoints.points.add(writer, points, began)
        self.stop.check_across_files()

    @contextlib.contextmanager
    def _noting(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (it is told, and the training matters more)
            if failure not in self._failures:
                self._failures.add(failure)
                self.warnings.append(self._secrets.redact_in_text(f"{failure} ({error!r})"))
                self._note(self.warnings[-1])
