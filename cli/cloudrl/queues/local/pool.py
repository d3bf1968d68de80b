"""Feeds a submission's runs to the slots of this machine."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Protocol

from cloudrl.errors import CloudrlError
from cloudrl.model.records import Plan, Run, State
from cloudrl.queues.secrets import secret_values
from cloudrl.runner.deaths import record_death, record_death_before_claim
from cloudrl.runner.secrets import Secrets
from cloudrl.store.layout import EVERY_RUN, ExperimentStore

log = logging.getLogger(__name__)


class RunnerDied(CloudrlError):
    """A slot's runner ended without making its run."""


class RunnerSignalled(RunnerDied):
    """A signal ended it, so nothing suggests that the next runner would fare alike."""


class Slot(Protocol):
    is_spent: bool  # its runner has ended, so it takes no more runs

    def make(self, index: int) -> State | None:
        """Make the plan's run of that index. None if it was not ours to make."""

    def interrupt(self) -> None:
        """Stop the run, with its grace period."""

    def hang_up(self) -> None:
        """Stop it at once."""

    def close(self) -> None: ...


class Pool:
    def __init__(
        self, records: ExperimentStore, plan: Plan, open_slots: Sequence[Callable[[], Slot]]
    ) -> None:
        self.started: set[str] = set()
        self._records = records
        self._plan = plan
        self._waiting = deque(range(len(plan.runs)))
        self._slots: set[Slot] = set()
        self._closing = False
        self._lock = threading.Lock()
        threads = futures.ThreadPoolExecutor(len(open_slots))
        self._feeders = [threads.submit(self._feed, open_slot) for open_slot in open_slots]
        threads.shutdown(wait=False)

    def wait(self, seconds: float) -> bool:
        done, working = futures.wait(self._feeders, seconds, futures.FIRST_EXCEPTION)
        for feeder in done:
            feeder.result()
        return not working

    def close(self) -> None:
        try:
            self._tell_slots(lambda slot: slot.interrupt())
            futures.wait(self._feeders)
        except KeyboardInterrupt:  # a second Ctrl-C waives the grace period
            self._tell_slots(lambda slot: slot.hang_up())
            futures.wait(self._feeders)
            raise

    def _tell_slots(self, order: Callable[[Slot], None]) -> None:
        with self._lock:
            self._closing = True
            self._waiting.clear()
            for slot in self._slots:
                order(slot)

    def _feed(self, open_slot: Callable[[], Slot]) -> None:
        while self._waiting:  # again only after a runner has died
            with contextlib.closing(open_slot()) as slot:
                with self._lock:
                    self._slots.add(slot)
                while not slot.is_spent and (index := self._next()) is not None:
                    self._make(slot, index)

    def _next(self) -> int | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting else None

    def _make(self, slot: Slot, index: int) -> None:
        run = self._plan.runs[index]
        try:
            state = slot.make(index)
        except RunnerDied as death:
            if self._closing:
                if not isinstance(death, RunnerSignalled):
                    log.warning("%s", death)
                return
            state = self._record_death(run, death)
        if state:
            self.started.add(run.id)
        if state in ("failed", "timed_out") and self._plan.queue.get("fail_fast"):
            self._cancel_the_rest(f"--fail-fast: run {run.id[:8]} {state.replace('_', ' ')}")

    def _cancel_the_rest(self, reason: str) -> None:
        with self._lock:
            self._waiting.clear()
        self._records.cancel(self._plan.id, EVERY_RUN, reason)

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
