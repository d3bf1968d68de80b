"""Reads an experiment's state from its store and its queues. It changes neither."""

import json
import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cloudrl.compute.queues.base import Poll, Queue
from cloudrl.compute.queues.registry import open_queue
from cloudrl.core.records import JobState, Mark, Plan, Run, Settings, decode
from cloudrl.core.store.folder import FolderBackend
from cloudrl.core.store.layout import EVERY_RUN, ExperimentStore, Markers
from cloudrl.core.store.root import Damaged
from cloudrl.spec.stored_params import with_typed_params
from cloudrl.spec.typed_secrets import TypedSecrets, plan_by_reference
from cloudrl.state import fast_json
from cloudrl.state.details import RunDescriber
from cloudrl.state.removed_runs import RemovedRuns
from cloudrl.state.resets import archive_name, archive_numbers
from cloudrl.state.run_view import RunView, is_settled
from cloudrl.state.status import RunStatus

if TYPE_CHECKING:
    from cloudrl.state.points import RunPoints

log = logging.getLogger(__name__)

_READS_AT_ONCE = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


class StateReader:
    """Reads the state of one experiment, and caches whatever cannot change."""

    def __init__(self, records: ExperimentStore, root: Path) -> None:
        self.records = records
        self.archive: int | None = None  # to show the runs of this archive, and not today's
        self.archives: dict[int, dict[str, RunView]] = {}  # as of the last `read`
        self.archive_numbers: dict[str, int] = {}  # likewise, by key; of removed runs too
        self.markers: dict[str, Markers] | None = None  # likewise, by plan, if there were any
        self.root = root
        self.followed: dict[str, RunPoints] = {}  # by key; the live page keeps these up to date
        self._unclosed: list[tuple[Plan, Poll]] = []
        self._plans: dict[str, Plan | None] = {}
        self._last_settings: Settings | None = None
        self._labels_read: set[str] = set()
        self._removed: tuple[object, RemovedRuns] | None = None  # with the traces of `rm` back then
        self._ended: dict[str, Poll] = {}
        self._queues: dict[str, Queue] = {}
        self._describer = RunDescriber(records, root, self.queue)
        self.report, self.brief = self._describer.report, self._describer.brief
        self.secret_filter = self._describer.secret_filter

    @property
    def name(self) -> str:
        """Returns the name that commands use for these runs, such as `ppo` or `ppo@1`."""
        name = self.records.name
        return name if self.archive is None else archive_name(name, self.archive)

    def queue(self, plan: Plan) -> Queue:
        key = json.dumps(plan.queue, sort_keys=True)
        if key not in self._queues:
            self._queues[key] = open_queue(plan.queue, self.root)
        return self._queues[key]

    @property
    def plans(self) -> list[Plan]:
        """Returns the plans as of the last `read`, oldest first."""
        return [plan for _, plan in sorted(self._plans.items()) if plan]

    def remember(self, plan: Plan) -> None:
        """Takes a plan that the caller has just stored, so that it need not be read back."""
        self._plans[plan.id] = plan

    def has_ended(self, plan: Plan) -> bool:
        """Returns whether a plan's jobs had ended at the last `read`."""
        return plan.id in self._ended

    def is_open(self) -> bool:
        """Returns whether any plan's jobs may still be running. It costs one request."""
        return not all(markers.closed for markers in self.records.submissions().values())

    def take_unclosed(self) -> list[tuple[Plan, Poll]]:
        """Returns, only once, the plans that were found ended but not yet cleared up."""
        taken, self._unclosed = self._unclosed, []
        return taken

    def read(self) -> dict[str, RunView]:
        """Reads each run's state, by its id, in the order that they were first asked for."""
        with self.pinned():
            return self._read()

    def pinned(self) -> AbstractContextManager[None]:
        """Looks once for a rename of a folder store, in place of at each of many reads."""
        backend = self.records.backend
        return backend.pinned() if isinstance(backend, FolderBackend) else nullcontext()

    def _read(self) -> dict[str, RunView]:
        markers = self.records.submissions()
        if not markers:
            return {}
        while True:
            plans = self._load_plans(markers)
            marks = self.records.marks()
            closed = [p for p in plans if markers[p.id].closed and p.id not in self._ended]
            self.map(partial(self._load_ending, marks), closed)
            polls = {p.id: self._poll(p, marks) for p in plans if p.id not in self._ended}
            if any(poll.ended or not _all_alive(poll.jobs.values()) for poll in polls.values()):
                marks = self.records.marks()  # a job may have ended well since that listing
            # An attempt of a submission that we have not seen would pass for an abandoned one.
            seen, markers = markers, self.records.submissions_since(markers)
            if markers.keys() == seen.keys():
                break
        self.markers = markers
        for plan in plans:
            if plan.id in polls and polls[plan.id].ended:
                self._ended[plan.id] = polls[plan.id]
                self._unclosed.append((plan, polls[plan.id]))

        numbers = self.archive_numbers = self._number_archives(plans, markers)
        self.archives = {}
        views: dict[str, RunView] = {}
        for plan in plans:
            poll, own = polls.get(plan.id) or self._ended[plan.id], markers[plan.id]
            for run in plan.runs:
                if own.hides(key := run.key):
                    continue
                attempts, mark = marks.get(key, (0, None))
                is_cancelled = key in own.cancelled or EVERY_RUN in own.cancelled
                job = poll.jobs.get(key)
                new = RunView(run, plan, attempts, mark, job, poll.ended, is_cancelled)
                _keep_latest(views, new)
                if key in numbers:
                    _keep_latest(self.archives.setdefault(numbers[key], {}), new)
        if self.archive is not None:
            return self.archives.get(self.archive, {})
        # Removed runs count too, so that the order is the same in a bundle, which has no archives.
        in_order = (views[run.id] for plan in plans for run in plan.runs if run.id in views)
        return {view.run.id: view for view in in_order if view.run.key not in numbers}

    def next_archive(self) -> str:
        """Names the archive that a reset would make, as of the last `read`."""
        numbers = [
            *self.archive_numbers.values(),
            *RemovedRuns.read(self.records).archives.values(),
        ]
        return archive_name(self.records.name, max(numbers, default=0) + 1)

    def _number_archives(self, plans: list[Plan], markers: dict[str, Markers]) -> dict[str, int]:
        if not any(run.generation for plan in plans for run in plan.runs):
            return {}
        marked = {id_: each.removed for id_, each in markers.items() if each.removed}
        traces = marked, self._plans.keys() - markers.keys()  # each `rm` changes one or the other
        if not self._removed or self._removed[0] != traces:
            self._removed = traces, RemovedRuns.read(self.records)
        removed = self._removed[1]

        def as_submitted(plan: Plan) -> Plan:
            """Leaves out the runs of a plan that was withdrawn, which replaced none."""
            hides = markers[plan.id].hides
            runs = [run for run in plan.runs if run.key in removed.keys or not hides(run.key)]
            return replace(plan, runs=runs)

        return archive_numbers(map(as_submitted, plans), removed.archives, removed.times)

    def details(self, views: Iterable[RunView]) -> list[RunStatus]:
        """Describes runs in full, which costs one read for each."""
        return self.map(self._describer.of, views)

    def _load_plans(self, markers: dict[str, Markers]) -> list[Plan]:
        def load(submission: str) -> None:
            try:
                if submission not in self._plans:
                    key = self.records.submission_key(submission, "plan.json")
                    plan = self.records.store.read(key, self._decoded, fast_json.loads)
                    self._plans[submission] = plan
                for name in markers[submission].labels:
                    self._relabel(submission, name)
            except Damaged as error:
                log.warning("%s", error)
                self._plans.setdefault(submission, None)
                self._ended[submission] = Poll(True)

        self.map(load, markers)
        return list(filter(None, (self._plans[submission] for submission in markers)))

    def _decoded(self, data: dict[str, Any]) -> Plan:
        """Decodes a plan, and hides any credentials that an earlier release stored in it."""
        plan = with_typed_params(Plan.decode(data, self._last_settings))
        self._last_settings = plan.settings
        return plan if "typed_secrets" in data["settings"] else plan_by_reference(plan)

    def _relabel(self, submission: str, name: str) -> None:
        if name not in self._labels_read and (plan := self._plans[submission]):
            self._labels_read.add(name)
            typed = TypedSecrets(plan.settings.typed_secrets)
            labels = typed.conceal(self.records.labels(submission, name))
            runs = [decode(Run, vars(run) | labels.get(run.id, {})) for run in plan.runs]
            self._plans[submission] = with_typed_params(replace(plan, runs=runs))

    def _poll(self, plan: Plan, marks: dict[str, tuple[int, Mark]]) -> Poll:
        return self.queue(plan).poll(self.records, plan, _unsettled(plan, marks))

    def _load_ending(self, marks: dict[str, tuple[int, Mark]], plan: Plan) -> None:
        """Reads how a closed plan's jobs ended, which matters only for runs with no outcome."""
        try:
            jobs = self.records.closed_jobs(plan.id) if _unsettled(plan, marks) else {}
        except Damaged as error:
            log.warning("%s", error)
            jobs = {}
        self._ended[plan.id] = Poll(True, jobs)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Maps a read of the store over items: several at a time, if the store is a bucket."""
        with self.pinned():
            return list(self.stream(function, items))

    def stream(
        self, function: Callable[[Item], Result], items: Iterable[Item], ahead: float = math.inf
    ) -> Generator[Result, None, None]:
        """Works like `map`, but yields results as they come, and holds at most `ahead` of them."""
        if self.records.backend.local_path(""):
            yield from map(function, items)
            return
        pool, waiting = ThreadPoolExecutor(_READS_AT_ONCE), deque[Future[Result]]()
        try:
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) >= ahead:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _unsettled(plan: Plan, marks: dict[str, tuple[int, Mark]]) -> list[Run]:
    return [run for run in plan.runs if not is_settled(run, *marks.get(run.key, (0, None)))]


def _keep_latest(views: dict[str, RunView], new: RunView) -> None:
    if new.run.id not in views or new.precedence >= views[new.run.id].precedence:
        views[new.run.id] = new


def _all_alive(jobs: Iterable[JobState]) -> bool:
    return all(job.alive for job in jobs)
