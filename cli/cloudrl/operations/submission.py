"""Starts prepared runs, and waits for them."""

import contextlib
import math
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cloudrl.experiment.project import Project
from cloudrl.experiment.spec import RAY
from cloudrl.operations.ledger import Ledger
from cloudrl.operations.locate import remember
from cloudrl.operations.pace import Pace, readings
from cloudrl.operations.standing import Standing
from cloudrl.queues.base import Launch, Queue
from cloudrl.queues.presence import lock_outside_store, present
from cloudrl.results.cost import Quote, check_cost
from cloudrl.results.status import Status
from cloudrl.snapshot.archive import Archive
from cloudrl.store.layout import new_submission_id
from cloudrl.store.records import Plan, Run, Settings

Watcher = Callable[[list[Standing]], None]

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

    def status(self, standings: list[Standing]) -> Status:
        return replace(self.ledger.status(standings, self.started), quotes=self.quotes)

    def dry_run(self) -> Status:
        experiment = self.ledger.experiment
        check_cost(self.quotes, self.max_cost)
        standings = self.ledger.read()
        requests = []
        for group in self.groups:
            if group.to_start:
                plan = self._plan(group, group.to_start)
                requests += group.queue.requests(experiment, plan)
                standings |= {run.id: Standing.queued(run, plan) for run in plan.runs}
        count = sum(len(group.to_start) for group in self.groups)
        return replace(self.status(self._asked(standings)), started=count, requests=requests)

    def store_code(self) -> None:
        """Best done before printing anything, since the output may go to a file of the project."""
        store = self.ledger.experiment.store
        store.prepare()
        while self.archives:
            self.archives.pop().save(store)

    def start(self, watcher: Watcher | None = None) -> None:
        """Returns when remote runs are queued, and when local ones have ended."""
        experiment = self.ledger.experiment
        check_cost(self.quotes, self.max_cost)
        self.store_code()
        remember(self.project, experiment)
        if len(self.reused) > 1:
            experiment.record_reuse(self.reused)
        for group in self.groups:
            if group.to_start:
                self._launch(group, group.to_start, watcher)

    def wait(self, watcher: Watcher | None = None) -> None:
        """Until no job holds any of the runs. Those that their holder abandons are taken over."""
        tried: set[tuple[str, int]] = set()
        while True:
            standings = {standing.run.id: standing for standing in self._watch(watcher)}
            abandoned = {
                id_: standing
                for id_, standing in standings.items()
                if standing.state in ("pending", "interrupted")
                and id_ not in self._started
                and (id_, standing.attempts) not in tried
            }
            if not abandoned:
                return
            tried |= {(id_, standing.attempts) for id_, standing in abandoned.items()}
            for group in self.groups:
                runs = [abandoned[r.id].continued(r) for r in group.asked if r.id in abandoned]
                if runs:
                    taken = Group.checked(group.queue, group.settings, runs, runs)
                    check_cost([*self.quotes, *self._quotes([taken])], self.max_cost)
                    self._launch(taken, runs, watcher)

    def standings(self) -> list[Standing]:
        return self._asked(self.ledger.read())

    def _quotes(self, groups: list[Group]) -> list[Quote]:
        billed = (group for group in groups if group.queue.remote and group.to_start)
        if self.max_cost is None:  # what a Ray cluster costs is unknown, which only a limit minds
            billed = (group for group in billed if group.queue.description["kind"] != RAY)
        return [Quote.of(self._plan(group, group.to_start)) for group in billed]

    def _asked(self, standings: dict[str, Standing]) -> list[Standing]:
        asked = {run.id for group in self.groups for run in group.asked}
        return [standing for id_, standing in standings.items() if id_ in asked]

    def _plan(self, group: Group, runs: list[Run]) -> Plan:
        id_ = new_submission_id()
        return Plan(
            id=id_,
            created=time.time(),
            queue=group.queue.description,
            host=socket.gethostname(),
            lock=lock_outside_store(self.ledger.experiment, id_),
            settings=group.settings,
            runs=runs,
            jobs=group.queue.jobs(group.settings, len(runs)),
            hourly=group.hourly,
        )

    def _launch(self, group: Group, runs: list[Run], watcher: Watcher | None) -> None:
        experiment = self.ledger.experiment
        plan = self._plan(group, runs)
        with present(experiment, plan) as lock:
            self.ledger.write_plan(plan)
            self._plans.append(plan)
            launch = group.queue.launch(experiment, plan, lock)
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
                    watcher(self.standings())

    def _ours(self, standings: list[Standing]) -> list[Plan]:
        """The submissions to see cleared up: our own, and those with no run but ours."""
        asked = {standing.run.id for standing in standings}
        others = {standing.plan.id: standing.plan for standing in standings}.values()
        return [*self._plans, *(p for p in others if all(run.id in asked for run in p.runs))]

    def _watch(self, watcher: Watcher | None) -> list[Standing]:
        last_held = time.monotonic()
        for reading in readings(self.ledger):
            standings = self._asked(reading)
            if watcher:
                watcher(standings)
            if any(standing.held for standing in standings):
                last_held = time.monotonic()
            elif (
                all(map(self.ledger.has_ended, self._ours(standings)))
                or time.monotonic() - last_held > _LINGER
            ):
                break
        return standings
