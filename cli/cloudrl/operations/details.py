"""What there is to tell of a run, from its report or else from its queue."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from cloudrl.errors import CloudrlError
from cloudrl.operations.standing import Standing
from cloudrl.queues.base import Queue
from cloudrl.results.status import RunStatus
from cloudrl.runner.causes import explained
from cloudrl.runner.log import LAST_LINES
from cloudrl.snapshot.archive import stored_index
from cloudrl.snapshot.missing import MissingFiles, shows_missing
from cloudrl.store.layout import EVERY_RUN, ExperimentStore
from cloudrl.store.records import Plan, Report
from cloudrl.store.root import Damaged

_MOST_JOB_LOGS = 10  # a broken image fails every job alike


class Details:
    """Keeps what cannot change, so that reading again costs little."""

    def __init__(
        self, experiment: ExperimentStore, root: Path, queue: Callable[[Plan], Queue]
    ) -> None:
        self._experiment = experiment
        self._root = root
        self._missing: dict[str, MissingFiles] = {}
        self._queue = queue
        self._reports: dict[tuple[str, int], Report | None] = {}
        self._job_logs: dict[str, list[str]] = {}

    def of(self, standing: Standing) -> RunStatus:
        run, state, job = standing.run, standing.state, standing.job
        stored = self._report(standing)
        report = stored or Report(state)
        is_runners_word = standing.settled or (standing.begun and stored and stored.state == state)
        exit_code, reason, lines = report.exit_code, report.reason, report.last_lines
        if not is_runners_word:
            exit_code, reason = job.exit_code if job else None, self._reason(standing)
            lines = self._job_log(standing) if state == "failed" else []
            reason = reason and explained(reason, *lines)
        elif state == "failed" and (hint := self._missing_file(standing.plan, lines)):
            reason = f"{reason}. {hint}"
        since = job.since if job and state == "pending" else None
        return RunStatus(
            id=run.id,
            seed=run.seed,
            params=run.params,
            command=run.argv(),
            state=state,
            attempts=standing.attempts,
            exit_code=exit_code,
            reason=reason,
            path=self._experiment.outputs_url(run, standing.attempts),
            seconds=report.seconds if standing.begun else None,
            step=report.step,
            metrics=report.metrics,
            last_lines=lines,
            checkpoints=report.checkpoints,
            warnings=report.warnings,
            waited=since and round(max(0, time.time() - since)),
        )

    def _report(self, standing: Standing) -> Report | None:
        if standing.mark is None:
            return None
        key = (standing.run.key, standing.attempts)
        if key in self._reports:
            return self._reports[key]
        try:
            report = self._experiment.report(standing.run, standing.attempts, standing.mark)
        except Damaged as error:
            report = Report(standing.state, reason=str(error))
        if standing.mark != "running":
            self._reports[key] = report
        return report

    def _missing_file(self, plan: Plan, lines: list[str]) -> str | None:
        """What to say if the run failed for want of something that the project has."""
        settings = plan.settings
        if not settings.code or not shows_missing(lines):
            return None
        if plan.id not in self._missing:
            # This command may be typed anywhere, and the project may have moved.
            root = Path(settings.root or self._root)
            try:
                index = stored_index(self._experiment.store, settings.code)
            except Damaged as error:
                return str(error)
            root = root if root.is_dir() else self._root
            self._missing[plan.id] = MissingFiles(root, index, settings)
        return self._missing[plan.id].explain(lines)

    def _reason(self, standing: Standing) -> str | None:
        """For a run whose runner did not say."""
        if standing.state == "cancelled" and standing.cancel_marked:
            return self._experiment.cancel_reason(standing.plan.id, standing.run.key, EVERY_RUN)
        if standing.job:
            return standing.job.reason
        if standing.held:
            return None
        return "its runner vanished" if standing.begun else "not started"

    def _job_log(self, standing: Standing) -> list[str]:
        job = standing.job
        if not job or not job.log:
            return []
        stream = job.log["stream"]
        if stream not in self._job_logs and len(self._job_logs) < _MOST_JOB_LOGS:
            try:
                lines = list(deque(self._queue(standing.plan).job_log(job), LAST_LINES))
            except CloudrlError as error:
                lines = [f"[cloudrl] {error}"]
            self._job_logs[stream] = lines
        return self._job_logs.get(stream, [])
