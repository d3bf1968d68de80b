"""The driver of a submission's Ray job. It starts a task for each run, and replaces lost tasks."""

from __future__ import annotations

import sys
import time
from collections import Counter, deque
from dataclasses import replace
from typing import Any

from cloudrl.compute.queues.ray.cluster.heartbeat import Heartbeat
from cloudrl.compute.queues.ray.cluster.node import (
    AUTOSCALER_TIMEOUT,
    INTERRUPTED,
    NOT_OURS,
    reach,
    why_none_fits,
)
from cloudrl.compute.queues.ray.cluster.tasks import Tasks
from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import AttemptReport, JobState, Plan
from cloudrl.core.store.layout import EVERY_RUN, ExperimentStore

_MOST_TRIES = 10
_MOST_TASKS = 2000  # at once; the others wait here rather than in Ray's scheduler
_TICK = 2
_HEARTBEAT_INTERVAL = 10  # even if nothing has changed
_REQUEUE_DELAY = 3  # a runner that has lost its worker needs a moment to leave the run's folder


def main(job: dict[str, Any]) -> int:
    records, plan = reach(job)
    tasks = Tasks.connect(job, plan.settings)
    if error := tasks.probe():
        sys.exit(error)
    Driver(records, plan, tasks).drive()
    return 0


class Driver:
    def __init__(self, records: ExperimentStore, plan: Plan, tasks: Tasks) -> None:
        self._records = records
        self._plan = plan
        self._tasks = tasks
        self._runs = [plan.runs[index] for (index,) in plan.jobs]  # by the index of their job
        self._waiting = deque(range(len(self._runs)))
        self._started: dict[int, Any] = {}
        self._lost: dict[int, tuple[float, str]] = {}  # when and how
        self._tries: Counter[int] = Counter()
        self._ended: dict[str, JobState] = {}
        self._why_none_fits: str | None = None
        self._last_fit = time.monotonic()
        self._last_beat = Heartbeat(0)

    def drive(self) -> None:
        while self._waiting or self._started or self._lost:
            self._watch_nodes()
            try:
                self._apply_cancels()
                self._requeue_lost()
                self._write_heartbeat()
            except (CloudrlError, OSError) as error:  # to end here would end every run
                print(f"cloudrl: {error}; trying again", flush=True)
            self._start_waiting()
            self._collect()
        self._write_heartbeat(ended=True)

    def _start_waiting(self) -> None:
        limit = self._plan.queue.get("parallel") or _MOST_TASKS
        while self._waiting and len(self._started) < limit:
            index = self._waiting.popleft()
            self._tries[index] += 1
            self._started[index] = self._tasks.start(index, self._tries[index])

    def _collect(self) -> None:
        if not self._started:
            time.sleep(_TICK if self._lost else 0)
            return
        indexes = {task: index for index, task in self._started.items()}
        for task in self._tasks.ended(list(indexes), _TICK):
            index = indexes[task]
            del self._started[index]
            code, line = self._tasks.outcome(task)
            if code is None:
                self._lost[index] = time.monotonic(), line
            elif code < 0 or code == INTERRUPTED:
                self._lost[index] = time.monotonic(), "its runner was stopped on its node"
            elif code == NOT_OURS:
                self._end(index, JobState("interrupted", "another submission took the run"))
            elif code:
                self._end(index, JobState("failed", line.replace("cloudrl: ", "", 1)))

    def _requeue_lost(self) -> None:
        for index, (when, how) in list(self._lost.items()):
            if time.monotonic() - when < _REQUEUE_DELAY:
                continue
            self._record_loss(index, how)
            del self._lost[index]
            if self._tries[index] < _MOST_TRIES:
                self._waiting.appendleft(index)
            else:
                self._end(index, JobState("interrupted", f"{how}, on all {_MOST_TRIES} tries"))

    def _record_loss(self, index: int, how: str) -> None:
        """Marks a lost attempt as interrupted, so that it does not seem to run while it waits."""
        records, run = self._records, self._runs[index]
        attempt, claim = records.latest_claim(run)
        if claim and claim.submission == self._plan.id and not records.end_mark(run, attempt):
            so_far = records.report(run, attempt, "running") or AttemptReport("running")
            records.write_report(run, attempt, replace(so_far, state="interrupted", reason=how))

    def _apply_cancels(self) -> None:
        """Drops the cancelled runs that have not started. A runner stops its own run."""
        cancelled = self._records.submissions()[self._plan.id].cancelled
        if not cancelled:
            return
        marks = self._records.marks()

        def is_unwanted(index: int) -> bool:
            run = self._runs[index]
            attempts, mark = marks.get(run.key, (0, None))
            is_under_way = index in self._started and attempts > run.after and mark == "running"
            return not is_under_way and (run.key in cancelled or EVERY_RUN in cancelled)

        self._drop({*filter(is_unwanted, (*self._waiting, *self._started))}, JobState("cancelled"))

    def _watch_nodes(self) -> None:
        self._why_none_fits = why_none_fits(self._plan.settings, list(self._tasks.nodes().values()))
        if not self._why_none_fits:
            self._last_fit = time.monotonic()
        elif time.monotonic() - self._last_fit > AUTOSCALER_TIMEOUT:
            reason = f"{self._why_none_fits}, and none came in {AUTOSCALER_TIMEOUT // 60} minutes"
            self._drop({*self._waiting, *self._started}, JobState("failed", reason))

    def _drop(self, indexes: set[int], state: JobState) -> None:
        self._waiting = deque(index for index in self._waiting if index not in indexes)
        for index in indexes:
            if index in self._started:
                self._tasks.drop(self._started.pop(index))
            self._end(index, state)

    def _end(self, index: int, state: JobState) -> None:
        self._ended[self._runs[index].key] = state

    def _write_heartbeat(self, ended: bool = False) -> None:
        waiting = "waiting for room on a node"
        if self._why_none_fits:
            waiting = f"waiting for a node to join: {self._why_none_fits}"
        latest = Heartbeat(time.time(), ended, waiting, dict(self._ended))
        is_due = latest.time - self._last_beat.time >= _HEARTBEAT_INTERVAL
        if is_due or replace(latest, time=self._last_beat.time) != self._last_beat:
            latest.write(self._records, self._plan.id)
            self._last_beat = latest
