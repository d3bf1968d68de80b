"""Starts prepared runs, and waits for them."""

import contextlib
import math
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cloudrl.experiment.project import Project
from cloudrl.experiment.spec import RAY
from cloudrl.model.records import Plan, Run, Settings
from cloudrl.queues.base import Launch, Queue
from cloudrl.queues.presence import lock_outside_store, present
from cloudrl.snapshot.archive import Archive
from cloudrl.state.cost import Quote, check_cost
from cloudrl.state.ledger import Ledger
from cloudrl.state.locate import remember
from cloudrl.state.pace import Pace, readings
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status
from cloudrl.store.layout import new_submission_id

Watcher = Callable[[list[RunView]], None]

_LINGER = 60  # how long to wait for jobs to end once their runs have, in order to clear up


@dataclass(frozen=True)
class Group:
    """Runs that share a queue and settings."""

    queue: Queue
    settings: Settings
    asked: list[Run]
    to_start: list[Run]
    hourly: list[float] | None = None

    @classmethod
    def checked(
        cls, queue: Queue, settings: Settings, asked: list[Run], to_start: list[Run]
    ) -> "Group":
        if not to_start:
            return cls(queue, settings, asked, to_start)
        queue.check(settings, len(to_start))
        return cls(queue, settings, asked, to_start, queue.hourly(settings, len(to_start)))


@dataclass(eq=False)
class Submission:
    project: Project
    ledger: Ledger
    groups: list[Group]
    archives: list[Archive] = field(default_factory=list)
    max_cost: float | None = None
    reused: set[str] = field(default_factory=set)  # snapshots that the user says are as one
    _started: set[str] = field(default_factory=set)
    _plans: list[Plan] = field(default_factory=list)

    @property
    def remote(self) -> bool:
        return all(group.queue.remote for group in self.groups)

    @property
    def started(self) -> int:
        return len(self._started)

    @property
    def quotes(self) -> list[Quote]:
        """For what it starts on queues that may cost money."""
        return self._quotes(self.groups)

    def status(self, views: list[RunView]) -> Status:
        return replace(self.ledger.status(views, self.started), quotes=self.quotes)

    def dry_run(self) -> Status:
        records = self.ledger.records
        check_cost(self.quotes, self.max_cost)
        views = self.ledger.read()
        requests = []
        for group in self.groups:
            if group.to_start:
                plan = self._plan(group, group.to_start)
                requests += group.queue.requests(records, plan)
                views |= {run.id: RunView.queued(run, plan) for run in plan.runs}
        count = sum(len(group.to_start) for group in self.groups)
        return replace(self.status(self._asked(views)), started=count, requests=requests)

    def store_code(self) -> None:
        """Best done before printing anything, since the output may go to a file of the project."""
        store = self.ledger.records.store
        store.prepare()
        while self.archives:
            self.archives.pop().save(store)

    def start(self, watcher: Watcher | None = None) -> None:
        """Returns when remote runs are queued, and when local ones have ended."""
        records = self.ledger.records
        check_cost(self.quotes, self.max_cost)
        self.store_code()
        remember(self.project, records)
        if len(self.reused) > 1:
            records.record_reuse(self.reused)
        for group in self.groups:
            if group.to_start:
                self._launch(group, group.to_start, watcher)

    def wait(self, watcher: Watcher | None = None) -> None:
        """Until no job holds any of the runs. Those that their holder abandons are taken over."""
        tried: set[tuple[str, int]] = set()
        while True:
            views = {view.run.id: view for view in self._watch(watcher)}
            abandoned = {
                id_: view
                for id_, view in views.items()
                if view.state in ("pending", "interrupted")
                and id_ not in self._started
                and (id_, view.attempts) not in tried
            }
            if not abandoned:
                return
            tried |= {(id_, view.attempts) for id_, view in abandoned.items()}
            for group in self.groups:
                runs = [abandoned[r.id].continued(r) for r in group.asked if r.id in abandoned]
                if runs:
                    taken = Group.checked(group.queue, group.settings, runs, runs)
                    check_cost([*self.quotes, *self._quotes([taken])], self.max_cost)
                    self._launch(taken, runs, watcher)

    def views(self) -> list[RunView]:
        return self._asked(self.ledger.read())

    def _quotes(self, groups: list[Group]) -> list[Quote]:
        billed = (group for group in groups if group.queue.remote and group.to_start)
        if self.max_cost is None:  # what a Ray cluster costs is unknown, which only a limit minds
            billed = (group for group in billed if group.queue.description["kind"] != RAY)
        return [Quote.of(self._plan(group, group.to_start)) for group in billed]

    def _asked(self, views: dict[str, RunView]) -> list[RunView]:
        asked = {run.id for group in self.groups for run in group.asked}
        return [view for id_, view in views.items() if id_ in asked]

    def _plan(self, group: Group, runs: list[Run]) -> Plan:
        id_ = new_submission_id()
        return Plan(
            id=id_,
            created=time.time(),
            queue=group.queue.description,
            host=socket.gethostname(),
            lock=lock_outside_store(self.ledger.records, id_),
            settings=group.settings,
            runs=runs,
            jobs=group.queue.jobs(group.settings, len(runs)),
            hourly=group.hourly,
        )

    def _launch(self, group: Group, runs: list[Run], watcher: Watcher | None) -> None:
        records = self.ledger.records
        plan = self._plan(group, runs)
        with present(records, plan) as lock:
            self.ledger.write_plan(plan)
            self._plans.append(plan)
            launch = group.queue.launch(records, plan, lock)
            try:
                with contextlib.closing(launch):
                    self._attend(launch, watcher)
            finally:
                self._started |= launch.started

    def _attend(self, launch: Launch, watcher: Watcher | None) -> None:
        pace = Pace(self.ledger)
        while not launch.wait(pace.pause()):
            if watcher:
                with pace.reading(patience=math.inf):  # giving up would stop the runs
                    watcher(self.views())

    def _ours(self, views: list[RunView]) -> list[Plan]:
        """The submissions to see cleared up: our own, and those with no run but ours."""
        asked = {view.run.id for view in views}
        others = {view.plan.id: view.plan for view in views}.values()
        return [*self._plans, *(p for p in others if all(run.id in asked for run in p.runs))]

    def _watch(self, watcher: Watcher | None) -> list[RunView]:
        last_held = time.monotonic()
        for reading in readings(self.ledger):
            views = self._asked(reading)
            if watcher:
                watcher(views)
            if any(view.held for view in views):
                last_held = time.monotonic()
            elif (
                all(map(self.ledger.has_ended, self._ours(views)))
                or time.monotonic() - last_held > _LINGER
            ):
                break
        return views
