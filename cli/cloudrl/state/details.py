"""Describes a run from its stored report or, if its runner left none, from its queue."""

import math
import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from cloudrl.compute.queues.base import Queue
from cloudrl.core.errors import CloudrlError
from cloudrl.core.failure_causes import HOST_LOST, NO_CAPACITY, OUT_OF_MEMORY, explained, last_error
from cloudrl.core.records import LAST_LINES, AttemptReport, Plan, Settings, State, changed
from cloudrl.core.store.layout import EVERY_RUN, ExperimentStore
from cloudrl.core.store.root import Damaged
from cloudrl.spec.snapshot.archive import stored_index
from cloudrl.spec.snapshot.missing import MissingFiles, shows_missing
from cloudrl.state import fast_json
from cloudrl.state.full_disk import UNRECORDED, is_unrecorded
from cloudrl.state.run_view import RunView
from cloudrl.state.secret_filter import SecretFilter
from cloudrl.state.status import RunStatus

_MOST_JOB_LOGS = 10  # a broken image fails every job alike
_EXIT_CODE = re.compile(r"exit code \d+")
_BLANK = RunStatus("", None, {}, [], "pending", 0, None, None, "", None, None, {}, [])


class RunDescriber:
    """Turns views into RunStatus objects, and caches whatever cannot change."""

    def __init__(
        self, records: ExperimentStore, root: Path, queue: Callable[[Plan], Queue]
    ) -> None:
        self._records = records
        self._root = root
        self._missing: dict[str, MissingFiles] = {}
        self._filters: dict[str, SecretFilter] = {}
        self._queue = queue
        self._reports: dict[tuple[str, int], AttemptReport | None] = {}
        self._job_logs: dict[str, list[str]] = {}

    def of(self, view: RunView) -> RunStatus:
        state, job = view.state, view.job
        stored = self.report(view)
        report = stored or AttemptReport(state)
        is_from_runner = view.settled or (view.begun and stored and stored.state == state)
        exit_code, reason, lines = report.exit_code, report.reason, report.last_lines
        if not is_from_runner:
            exit_code, reason = job.exit_code if job else None, self._reason(view)
            lines = self._job_log(view) if state == "failed" else []
            reason = reason and explained(reason, *lines)
        exception = report.exception if is_from_runner else None
        hidden = self.secret_filter(view.plan).text
        last_lines = [hidden(line) for line in lines]
        cause = _cause(state, reason, exception, last_lines)
        if is_from_runner and state == "failed" and (hint := self._missing_file(view.plan, lines)):
            reason = f"{reason}. {hint}"
        since = job.since if job and state == "pending" else None
        return replace(
            self.brief(view),
            exit_code=exit_code,
            reason=reason and hidden(reason),
            seconds=report.seconds if view.begun else None,
            step=report.step,
            metrics=report.metrics,
            cause=cause and hidden(cause),
            last_lines=last_lines,
            checkpoints=report.checkpoints,
            warnings=[hidden(each) for each in report.warnings],
            usage=report.usage if view.begun else {},
            requested=_requested(view.plan.settings),
            steps_per_second=report.steps_per_second if state == "running" else None,
            remedy=_remedy(view, reason, partial(self._queue, view.plan)),
            waited=since and round(max(0, time.time() - since)),
        )

    def brief(self, view: RunView) -> RunStatus:
        """Describes a run by its state alone, without reading anything."""
        run = view.run
        return changed(
            _BLANK,
            id=run.id,
            seed=run.seed,
            params=run.params,
            command=run.argv(),
            state=view.state,
            attempts=view.attempts,
            path=self._records.outputs_url(run, view.attempts),
            held=view.held,
            owner=view.plan.owner,
            variant=run.variant,
            role=run.role,
            trial=run.trial,
            # Callers may fill these, so no two runs share them.
            metrics={},
            last_lines=[],
            checkpoints=[],
            warnings=[],
            usage={},
            requested={},
        )

    def report(self, view: RunView) -> AttemptReport | None:
        """Returns the report of a run's latest attempt, which is read once if that has ended."""
        if view.mark is None:
            return None
        key = (view.run.key, view.attempts)
        if key in self._reports:
            return self._reports[key]
        try:
            report = self._records.report(view.run, view.attempts, view.mark, fast_json.loads)
        except Damaged as error:
            report = AttemptReport(view.state, reason=str(error), warnings=[str(error)])
        if view.mark != "running":
            self._reports[key] = report
        return report

    def secret_filter(self, plan: Plan) -> SecretFilter:
        if plan.id not in self._filters:
            self._filters[plan.id] = SecretFilter(plan.settings)
        return self._filters[plan.id]

    def _missing_file(self, plan: Plan, lines: list[str]) -> str | None:
        """Returns the fix if the run failed because its snapshot lacks a file of the project."""
        settings = plan.settings
        if not settings.code or not shows_missing(lines):
            return None
        if plan.id not in self._missing:
            # This command may be typed anywhere, and the project may have moved.
            root = Path(settings.root or self._root)
            try:
                index = stored_index(self._records.store, settings.code)
            except Damaged as error:
                return str(error)
            root = root if root.is_dir() else self._root
            self._missing[plan.id] = MissingFiles(root, index, settings)
        return self._missing[plan.id].explain(lines)

    def _reason(self, view: RunView) -> str | None:
        """Explains the state of a run whose runner has not reported it."""
        if is_unrecorded(self._records, view):
            return UNRECORDED
        if view.state == "cancelled" and view.cancel_marked:
            return self._records.cancel_reason(view.plan.id, view.run.key, EVERY_RUN)
        if view.job:  # whose reason for waiting may be older than the run's start
            return None if view.state == "running" and view.job.since else view.job.reason
        if view.held:
            return None
        return "its runner vanished" if view.begun else "not started"

    def _job_log(self, view: RunView) -> list[str]:
        job = view.job
        if not job or not job.log:
            return []
        stream = job.log["stream"]
        if stream not in self._job_logs and len(self._job_logs) < _MOST_JOB_LOGS:
            try:
                lines = list(deque(self._queue(view.plan).job_log(job), LAST_LINES))
            except CloudrlError as error:
                lines = [f"[cloudrl] {error}"]
            self._job_logs[stream] = lines
        return self._job_logs.get(stream, [])


def _cause(state: State, reason: str | None, exception: str | None, lines: list[str]) -> str | None:
    """Says in one line why a run failed. An error that was only printed may not be the cause."""
    if state not in ("failed", "timed_out"):
        return None
    if not exception and _EXIT_CODE.fullmatch(reason or "") and (error := last_error(lines)):
        return f"{reason}, after {error}"
    return exception or reason or state.replace("_", " ")


def _requested(settings: Settings) -> dict[str, float]:
    amounts = {"cpus": settings.cpus, "memory": settings.memory, "gpus": settings.gpus}
    amounts["nodes"] = settings.nodes
    return {name: amount for name, amount in amounts.items() if amount}


def _remedy(view: RunView, reason: str | None, queue: Callable[[], Queue]) -> str | None:
    """Suggests the flags of `resume` for a run that lacked memory or time, or lost its host."""
    settings = view.plan.settings
    if view.state == "timed_out" and settings.timeout:
        return f"--timeout {_duration(2 * settings.timeout)}"
    if view.state == "failed" and OUT_OF_MEMORY in (reason or "") and settings.memory:
        whole, rest = divmod(2 * settings.memory, 1024)
        return f"--memory {2 * settings.memory}MiB" if rest else f"--memory {whole}GiB"
    # Only the queue knows why a runner had to stop. Its job ends only after its last try.
    ended = view.state == "interrupted" and view.job and view.job.reason
    steadier = (ended or "").startswith((HOST_LOST, NO_CAPACITY)) and queue().steadier
    return f"--queue {steadier}" if steadier else None


def _duration(seconds: float) -> str:
    whole = math.ceil(seconds)
    unit, size = next(each for each in (("h", 3600), ("m", 60), ("s", 1)) if not whole % each[1])
    return f"{whole // size}{unit}"
