"""Feeds plans' runs to the slots of this machine, in the order that the plans came."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from queue import SimpleQueue
from typing import Generic, Protocol, TypeVar

from cloudrl.errors import CloudrlError
from cloudrl.model.records import Plan, Run, State
from cloudrl.queues.base import Handle
from cloudrl.queues.secrets import secret_values
from cloudrl.runner.deaths import record_death, record_death_before_claim
from cloudrl.runner.secrets import Secrets
from cloudrl.store.layout import ExperimentStore

log = logging.getLogger(__name__)

Share = TypeVar("Share")  # of the machine, such as some cores and a GPU


class RunnerDied(CloudrlError):
    """A slot's runner ended without finishing its run."""


class RunnerSignalled(RunnerDied):
    """A signal ended the runner, so nothing suggests that the next one would fare alike."""


class Slot(Protocol):
    """Executes one plan's runs, one at a time, on one share of the machine."""

    is_spent: bool  # its runner has ended, so it takes no more runs

    def execute(self, index: int) -> State | None:
        """Executes the plan's run of that index. None if it was cancelled, or another's."""

    def stop(self, at_once: bool) -> None:
        """Stops the run, with its grace period or without."""

    def close(self) -> None: ...


class Pool(Generic[Share]):
    """Lends each share of the machine to one slot at a time. It takes plans while it works."""

    def __init__(self, shares: Sequence[Share]) -> None:
        self._size = len(shares)
        self._free: SimpleQueue[Share] = SimpleQueue()
        for share in shares:
            self._free.put(share)
        self._threads = futures.ThreadPoolExecutor(self._size)
        self._feeds: list[_Feed] = []

    def add(
        self, records: ExperimentStore, plan: Plan, open_slot: Callable[[Share], Slot]
    ) -> Handle:
        """Queues a plan's runs behind those that are waiting."""
        feed = _Feed(records, plan, self._stop)

        def serve() -> None:
            share = self._free.get()
            try:
                feed.drain(lambda: open_slot(share))
            finally:
                self._free.put(share)

        self._feeds.append(feed)
        for _ in plan.runs[: self._size]:
            feed.tasks.append(self._threads.submit(serve))
        return feed

    def _stop(self, at_once: bool) -> None:
        for feed in self._feeds:
            feed.stop(at_once)
        futures.wait([task for feed in self._feeds for task in feed.tasks])


class _Feed(Handle):
    """One plan's runs, as they go through the pool."""

    def __init__(
        self, records: ExperimentStore, plan: Plan, stop_pool: Callable[[bool], None]
    ) -> None:
        super().__init__(set())
        self.tasks: list[futures.Future[None]] = []
        self._records = records
        self._plan = plan
        self._stop_pool = stop_pool
        self._fails_fast = plan.queue.get("fail_fast")
        self._waiting = deque(plan.start_order)
        self._slots: set[Slot] = set()
        self._stopping = False
        self._lock = threading.Lock()

    def wait(self, seconds: float) -> bool:
        until = futures.FIRST_COMPLETED if self._fails_fast else futures.FIRST_EXCEPTION
        done, working = futures.wait(self.tasks, seconds, until)
        for task in done:
            task.result()
        self.tasks = list(working)
        return not working

    def close(self) -> None:
        try:
            self._stop_pool(False)
        except KeyboardInterrupt:  # a second Ctrl-C waives the grace period
            self._stop_pool(True)
            raise

    def stop(self, at_once: bool) -> None:
        with self._lock:
            self._stopping = True
            self._waiting.clear()
            for slot in self._slots:
                slot.stop(at_once)

    def drain(self, open_slot: Callable[[], Slot]) -> None:
        while self._waiting:  # again only after a runner has died
            with contextlib.closing(open_slot()) as slot:
                with self._lock:
                    self._slots.add(slot)
                while not slot.is_spent and (index := self._next()) is not None:
                    self._execute(slot, index)

    def _next(self) -> int | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting else None

    def _execute(self, slot: Slot, index: int) -> None:
        run = self._plan.runs[index]
        try:
            state = slot.execute(index)
        except RunnerDied as death:
            if self._stopping:
                if not isinstance(death, RunnerSignalled):
                    log.warning("%s", death)
                return
            state = self._record_death(run, death)
        if state:
            self.started.add(run.id)
        if self._fails_fast and state in ("failed", "timed_out"):
            with self._lock:  # none may begin before the policy has cancelled them
                self._waiting.clear()

    def _record_death(self, run: Run, death: RunnerDied) -> State | None:
        records, id_ = self._records, self._plan.id
        secrets = Secrets(secret_values(self._plan.settings).values())
        try:
            state = record_death(records, run, id_, str(death), secrets)
        except CloudrlError as error:
            if isinstance(death, RunnerSignalled):
                raise
            raise death from error  # the same outage, told by the one that knows what is at stake
        if state is None and not isinstance(death, RunnerSignalled):
            raise CloudrlError(f"Runs cannot be started: {death}") from death
        return state or record_death_before_claim(records, run, id_, str(death))
