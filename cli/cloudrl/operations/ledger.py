"""Reads an experiment's state from its store and its queues, and closes ended submissions."""

import json
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from cloudrl.errors import CloudrlError
from cloudrl.operations.standing import Standing, is_settled
from cloudrl.queues.base import Poll, Queue
from cloudrl.queues.choose import open_queue
from cloudrl.results.status import RunStatus, Status
from cloudrl.runner.causes import explained
from cloudrl.runner.log import LAST_LINES
from cloudrl.store.layout import EVERY_RUN, ExperimentStore, Markers
from cloudrl.store.records import JobState, Mark, Plan, Report, Run
from cloudrl.store.root import Damaged

log = logging.getLogger(__name__)

_READS_AT_ONCE = 16
_MOST_JOB_LOGS = 10  # a broken image fails every job alike

Item = TypeVar("Item")
Result = TypeVar("Result")


class Ledger:
    """Keeps what cannot change, so that reading again costs little."""

    def __init__(self, experiment: ExperimentStore, root: Path, read_only: bool = False) -> None:
        self.experiment = experiment
        self.root = root
        self._read_only = read_only
        self._plans: dict[str, Plan | None] = {}
        self._ended: dict[str, Poll] = {}
        self._queues: dict[str, Queue] = {}
        self._reports: dict[tuple[str, int], Report | None] = {}
        self._job_logs: dict[str, list[str]] = {}

    def queue(self, plan: Plan) -> Queue:
        key = json.dumps(plan.queue, sort_keys=True)
        if key not in self._queues:
            self._queues[key] = open_queue(plan.queue, self.root)
        return self._queues[key]

    @property
    def plans(self) -> list[Plan]:
        """Oldest first, as of the last `read`."""
        return [plan for _, plan in sorted(self._plans.items()) if plan]

    def write_plan(self, plan: Plan) -> None:
        self.experiment.write_plan(plan)
        self._plans[plan.id] = plan

    def has_ended(self, plan: Plan) -> bool:
        """As of the last `read`."""
        return plan.id in self._ended

    def read(self) -> dict[str, Standing]:
        """By run id, in the order that they were first asked for."""
        markers = self.experiment.submissions()
        if not markers:
            return {}
        while True:
            plans = self._load_plans(markers)
            marks = self.experiment.marks()
            polls = {p.id: self._poll(p, marks) for p in plans if p.id not in self._ended}
            if any(poll.ended or not _all_alive(poll.jobs.values()) for poll in polls.values()):
                marks = self.experiment.marks()  # a job may have ended well since that listing
            # An attempt of a submission that we have not seen would pass for an abandoned one.
            seen, markers = markers, self.experiment.submissions()
            if markers.keys() == seen.keys():
                break
        for plan in plans:
            if plan.id in polls and polls[plan.id].ended:
                self._close(plan, polls[plan.id])

        standings: dict[str, Standing] = {}
        for plan in plans:
            poll, cancelled = polls.get(plan.id) or self._ended[plan.id], markers[plan.id].cancelled
            for run in plan.runs:
                attempts, mark = marks.get(run.key, (0, None))
                is_cancelled = run.key in cancelled or EVERY_RUN in cancelled
                job = poll.jobs.get(run.key)
                new = Standing(run, plan, attempts, mark, job, poll.ended, is_cancelled)
                if run.id not in standings or new.precedence >= standings[run.id].precedence:
                    standings[run.id] = new
        return standings

    def details(self, standings: Iterable[Standing]) -> list[RunStatus]:
        """Costs a read for each run."""
        return self.map(self._detail, standings)

    def status(self, standings: Iterable[Standing], started: int = 0) -> Status:
        experiment = self.experiment
        runs = self.details(standings)
        return Status(experiment.name, experiment.project, experiment.store.url, runs, started)

    def _load_plans(self, markers: dict[str, Markers]) -> list[Plan]:
        def load(submission: str) -> None:
            try:
                if submission not in self._plans:
                    self._plans[submission] = self.experiment.plan(submission)
                if markers[submission].closed and submission not in self._ended:
                    self._ended[submission] = Poll(True, self.experiment.closed_jobs(submission))
            except Damaged as error:
                log.warning("%s", error)
                self._plans.setdefault(submission, None)
                self._ended[submission] = Poll(True)

        self.map(load, markers)
        return list(filter(None, (self._plans[submission] for submission in markers)))

    def _poll(self, plan: Plan, marks: dict[str, tuple[int, Mark]]) -> Poll:
        def is_open(run: Run) -> bool:
            return not is_settled(run, *marks.get(run.key, (0, None)))

        return self.queue(plan).poll(self.experiment, plan, list(filter(is_open, plan.runs)))

    def _close(self, plan: Plan, poll: Poll) -> None:
        self._ended[plan.id] = poll
        if self._read_only:
            return
        try:
            self.queue(plan).release(plan)
            self.experiment.close(plan.id, poll.jobs)
        except (CloudrlError, OSError) as error:  # reading must work without the right to write
            log.warning("%s. The next command will try again.", str(error).rstrip("."))

    def _detail(self, standing: Standing) -> RunStatus:
        run, state, job = standing.run, standing.state, standing.job
        stored = self._report(standing)
        report = stored or Report(state)
        is_runners_word = standing.settled or (standing.begun and stored and stored.state == state)
        exit_code, reason, lines = report.exit_code, report.reason, report.last_lines
        if not is_runners_word:
            exit_code, reason = job.exit_code if job else None, self._reason(standing)
            lines = self._job_log(standing) if state == "failed" else []
            reason = reason and explained(reason, *lines)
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
            path=self.experiment.outputs_url(run, standing.attempts),
            seconds=report.seconds if standing.begun else None,
            step=report.step,
            metrics=report.metrics,
            last_lines=lines,
            checkpoints=report.checkpoints,
            waited=since and round(max(0, time.time() - since)),
        )

    def _report(self, standing: Standing) -> Report | None:
        if standing.mark is None:
            return None
        key = (standing.run.key, standing.attempts)
        if key in self._reports:
            return self._reports[key]
        try:
            report = self.experiment.report(standing.run, standing.attempts, standing.mark)
        except Damaged as error:
            report = Report(standing.state, reason=str(error))
        if standing.mark != "running":
            self._reports[key] = report
        return report

    def _reason(self, standing: Standing) -> str | None:
        """For a run whose runner did not say."""
        if standing.state == "cancelled" and standing.cancel_marked:
            return self.experiment.cancel_reason(standing.plan.id, standing.run.key, EVERY_RUN)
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
                lines = list(deque(self.queue(standing.plan).job_log(job), LAST_LINES))
            except CloudrlError as error:
                lines = [f"[cloudrl] {error}"]
            self._job_logs[stream] = lines
        return self._job_logs.get(stream, [])

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """For reads of the store, which from a bucket are worth making at once."""
        if self.experiment.backend.local_path(""):
            return list(map(function, items))
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            return list(pool.map(function, items))


def _all_alive(jobs: Iterable[JobState]) -> bool:
    return all(job.alive for job in jobs)
