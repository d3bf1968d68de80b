"""Follows an attempt's metrics, for its report, its stop rules and its checkpoints."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

from cloudrl.model.metric_files import is_metric_file
from cloudrl.model.points import Batch, Point
from cloudrl.model.records import AttemptReport, Settings, decode
from cloudrl.model.stop_rule import StopRule
from cloudrl.runner.checkpoints import Checkpoints, SavedFiles
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.monitor.stop import StopWatch
from cloudrl.runner.monitor.tracker import Latest, Tracker
from cloudrl.runner.outputs.recovery import recover_points
from cloudrl.runner.outputs.storage import InPlace
from cloudrl.runner.secrets import Secrets
from cloudrl.store.layout import METRICS, SAVES


class Observers:
    """No error in here ends the training: each is noted once, and the run goes on."""

    def __init__(
        self, settings: Settings, storage: InPlace, secrets: Secrets, note: Callable[[str], None]
    ) -> None:
        self._workspace = storage.workspace
        self._record = storage.records / METRICS
        self._secrets = secrets
        self._note = note
        self._rules = [decode(StopRule, rule) for rule in settings.stop]
        self._checkpoints = None
        if rule := settings.checkpoints:
            files = SavedFiles(self._workspace, rule["glob"], storage.records / SAVES)
            self._checkpoints = Checkpoints(rule, files, note)
        self._may_score = True
        reader = MetricReader(str(self._workspace.folder), note)
        self._tracker = Tracker(reader, self._record, self._see, secrets)
        self.stop = StopWatch(self._rules)
        self.warnings: list[str] = []

    def needs_history(self, earlier: AttemptReport | None) -> bool:
        """Whether `continue_from` has a use for the points of earlier attempts."""
        was_read_to_the_end = earlier is not None and earlier.exit_code is not None
        return not was_read_to_the_end or bool(self._checkpoints)

    def continue_from(
        self, attempt: int, earlier: AttemptReport | None, history: list[Batch], saves: list[bytes]
    ) -> None:
        """Takes up where `attempt` ended, which is 0 for a first one."""
        killed = Latest(earlier)
        if attempt and (earlier is None or earlier.exit_code is None):
            with self._noting("the last points of the attempt before could not be recovered"):
                history += recover_points(
                    self._workspace, history, attempt, self._record, self._secrets
                )
                self._replay([each for each in history if each.attempt == attempt], killed)
        with self._noting("metrics could not be read"):
            step, metrics = killed.step_and_metrics()
            so_far = AttemptReport("running", step=step, metrics=metrics)
            self._tracker.continue_from(so_far, self._metric_files(in_code_too=True))
        if self._checkpoints:
            with self._scoring():
                listed = earlier.checkpoints if earlier else []
                self._checkpoints.continue_from(attempt + 1, saves, listed, history)

    def read(self) -> None:
        self._read_metrics(final=False)
        self._update_checkpoints(final=False, torn=())

    def finish(self, exited_well: bool, torn: Collection[str]) -> None:
        self._read_metrics(final=True)
        self._update_checkpoints(exited_well, torn)

    def step_and_metrics(self) -> tuple[int | None, dict[str, float | str]]:
        return self._tracker.step_and_metrics()

    def checkpoints(self) -> list[dict[str, Any]]:
        with self._scoring():
            return self._checkpoints.listed() if self._checkpoints else []
        return []

    def _replay(self, batches: list[Batch], latest: Latest) -> None:
        """Does with a killed runner's points what it would have done."""
        stop = StopWatch(self._rules)
        for _, writer, points in batches:
            stop.see(writer, points)
            latest.see(writer, points)
        stop.check_across_files()
        if stop.met:
            self.stop = stop

    def _see(self, writer: str, points: list[Point]) -> None:
        self.stop.see(writer, points)
        if self._checkpoints and self._may_score:
            with self._scoring():
                for point in points:
                    self._checkpoints.see(point, writer)

    def _read_metrics(self, final: bool) -> None:
        with self._noting("metrics could not be read"):
            self._tracker.read(self._metric_files(), final)
            self.stop.check_across_files()

    def _update_checkpoints(self, final: bool, torn: Collection[str]) -> None:
        if self._checkpoints and self._may_score:
            with self._scoring():
                self._checkpoints.update(final, torn)

    def _metric_files(self, in_code_too: bool = False) -> set[str]:
        names = set(self._workspace.outputs(is_metric_file))
        names.update(filter(is_metric_file, self._workspace.code if in_code_too else ()))
        return names

    @contextlib.contextmanager
    def _scoring(self) -> Iterator[None]:
        with self._noting("checkpoints could not be scored, so no more are deleted"):
            try:
                yield
            except Exception:
                self._may_score = False
                raise

    @contextlib.contextmanager
    def _noting(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (it is told, and the training matters more)
            if not any(warning.startswith(failure) for warning in self.warnings):
                self.warnings.append(self._secrets.hide_in_text(f"{failure} ({error!r})"))
                self._note(self.warnings[-1])
