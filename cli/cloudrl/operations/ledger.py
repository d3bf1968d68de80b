"""Reads an experiment's state from its store and its queues, and closes ended submissions."""

import json
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from cloudrl.errors import CloudrlError
from cloudrl.operations.details import Details
from cloudrl.operations.standing import Standing, is_settled
from cloudrl.queues.base import Poll, Queue
from cloudrl.queues.choose import open_queue
from cloudrl.results.status import RunStatus, Status
from cloudrl.store.layout import EVERY_RUN, ExperimentStore, Markers
from cloudrl.store.records import JobState, Mark, Plan, Run
from cloudrl.store.root import Damaged

log = logging.getLogger(__name__)

_READS_AT_ONCE = 16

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
        self._details = Details(experiment, root, self.queue)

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
        return self.map(self._details.of, standings)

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

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """For reads of the store, which from a bucket are worth making at once."""
        if self.experiment.backend.local_path(""):
            return list(map(function, items))
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            return list(pool.map(function, items))


def _all_alive(jobs: Iterable[JobState]) -> bool:
    return all(job.alive for job in jobs)
