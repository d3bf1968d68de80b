"""Detects with a few system calls whether anything has changed in a folder store."""

import time
from collections import deque

from cloudrl.compute.queues.base import Poll
from cloudrl.core.records import Plan, Run
from cloudrl.core.store.folder import FolderBackend
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import is_settled

_SETTLING = 5  # seconds of full readings after a change, since a folder's time may be coarse
_PLANS_AT_ONCE = 6
_CALLS_FOR_A_LOCK = 4


class ChangeDetector:
    """Watches the times of the folders that hold the state, and polls open plans in turn."""

    def __init__(self, reader: StateReader, backend: FolderBackend) -> None:
        self._reader, self._backend, self._records = reader, backend, reader.records
        self._times: dict[str, int | None] = {}
        self._open: deque[tuple[Plan, list[Run], tuple[int | None, Poll]]] | None = None
        self._last = time.monotonic()

    @property
    def quiet_for(self) -> float:
        return time.monotonic() - self._last

    def mark_changed(self) -> None:
        """Records a change, after which the state is read in full for a while."""
        self._last, self._open = time.monotonic(), None

    def have_attempts_changed(self) -> bool:
        """Returns whether an attempt has begun or ended since the last look."""
        return self._has_folder_changed("state")

    def may_have_changed(self) -> bool:
        """Returns whether the last reading may be out of date, and must be made again."""
        if (
            self.have_attempts_changed() | self._has_folder_changed("submissions")
            or self.quiet_for < _SETTLING
        ):
            return True
        if self._open is None:
            marks, plans = self._records.marks(), self._reader.plans
            unsettled = (
                (plan, [r for r in plan.runs if not is_settled(r, *marks.get(r.key, (0, None)))])
                for plan in plans
                if not self._reader.has_ended(plan)
            )
            self._open = deque((plan, runs, self._look(plan, runs)) for plan, runs in unsettled)
            return True
        for _ in range(min(len(self._open), _PLANS_AT_ONCE)):
            self._open.rotate()
            plan, runs, seen = self._open[0]
            if self._look(plan, runs) != seen:
                self.mark_changed()
                return True
        return False

    def _has_folder_changed(self, name: str) -> bool:
        before = self._times.get(name)
        self._times[name] = self._backend.changed(self._records.key(name))
        if has_changed := self._times[name] != before:
            self.mark_changed()
        return has_changed

    def _look(self, plan: Plan, runs: list[Run]) -> tuple[int | None, Poll]:
        self._backend.calls += _CALLS_FOR_A_LOCK
        markers = self._backend.changed(self._records.key(f"submissions/{plan.id}"))
        return markers, self._reader.queue(plan).poll(self._records, plan, runs)
