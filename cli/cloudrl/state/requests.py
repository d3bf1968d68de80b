"""Reads how an experiment's requests stand: who drives them, and what came of them."""

import logging
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from cloudrl.core.records import Plan
from cloudrl.core.store.layout import EVERY_RUN
from cloudrl.core.store.requests import (
    PolicyName,
    RequestMarkers,
    RequestRecord,
    RequestStore,
    Result,
)
from cloudrl.core.store.root import Damaged
from cloudrl.state.controllers import DetachedController
from cloudrl.state.leases import has_expired, is_live
from cloudrl.state.reader import StateReader
from cloudrl.state.removed_runs import RemovedRuns
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RequestStatus

log = logging.getLogger(__name__)


class Requests:
    """The requests of one experiment, as one listing showed them."""

    def __init__(self, reader: StateReader, markers: dict[str, RequestMarkers]) -> None:
        self._reader, self._store, self.markers = reader, RequestStore(reader.records), markers
        self._controllers: dict[str, DetachedController | None] = {}

    @classmethod
    def read(cls, reader: StateReader) -> "Requests":
        """Lists the experiment's requests. An archive has none."""
        return cls(reader, RequestStore(reader.records).listing() if reader.archive is None else {})

    def record(self, id_: str) -> RequestRecord | None:
        try:
            return self._store.request(id_, self.markers[id_].policy)
        except Damaged as error:
            log.warning("%s", error)
            return None

    def result(self, id_: str) -> Result:
        markers = self.markers[id_]
        return (markers.has_begun and self._store.result(id_, markers.outcome)) or Result()

    def live(self) -> list[str]:
        """Lists the requests whose controllers may still start runs."""
        open_ = (id_ for id_, markers in self.markers.items() if markers.is_open)
        return [id_ for id_ in open_ if is_live(self._store.lease(id_)) or self._has_live_job(id_)]

    def controller(self, id_: str) -> DetachedController | None:
        """Finds the controller of a request that was detached."""
        if id_ not in self._controllers and self.markers[id_].controller:
            self._controllers[id_] = DetachedController.of(self._reader, id_)
        return self._controllers.get(id_)

    def with_jobs(self) -> Iterator[DetachedController]:
        """Yields the controllers whose jobs have not been cleared up after."""
        ids = (id_ for id_, markers in self.markers.items() if markers.has_job)
        return filter(None, map(self.controller, ids))

    def _has_live_job(self, id_: str) -> bool:
        controller = self.controller(id_) if self.markers[id_].has_job else None
        return bool(controller and controller.state.alive)

    def has_expired(self, id_: str | None) -> bool:
        """Tells whether a request's controller fell silent before it had ended."""
        is_unended = id_ in self.markers and not self.markers[id_].outcome
        return bool(id_ and is_unended and (it := self._store.lease(id_)) and has_expired(it))

    def goes_on(self, plan: Plan) -> bool:
        """Tells whether the runs that a plan holds go on. Local ones need their controller."""
        return self._reader.queue(plan).can.remote or not self.has_expired(plan.request)

    def latest(self, *policies: PolicyName) -> Iterator[str]:
        """Yields the requests with these policies, or with any, newest first."""
        for id_, markers in reversed(self.markers.items()):
            if markers.outcome != "refused" and (not policies or markers.policy in policies):
                yield id_

    def latest_from_here(self) -> str | None:
        """Finds the last request that was made from this project's folder."""
        leases = ((id_, self._store.lease(id_)) for id_ in self.latest())
        return next((id_ for id_, it in leases if it and it.folder == str(self._reader.root)), None)

    def options(self, policy: PolicyName) -> dict[str, Any] | None:
        """Reads the settings that a policy was last given."""
        if id_ := next(self.latest(policy), None):
            request = self._store.request(id_, policy)
            return request.options if request else None
        # A store that was written before there were requests has them in one file.
        records = self._reader.records
        return records.store.read(
            records.policy_key(f"{policy}.json"),
            lambda data: dict(data) if policy == "search" else {"runs": data},
        )

    def status(self, id_: str) -> RequestStatus:
        markers, lease, result = self.markers[id_], self._store.lease(id_), self.result(id_)
        state, reason = "done" if markers.outcome == "done" else "stopped", result.reason
        hosted = self.controller(id_) if markers.is_open and "job" in markers.controller else None
        standing = None
        if markers.is_open and (is_live(lease) or self._has_live_job(id_)):
            state, standing = "running", hosted.standing() if hosted else None
        elif hosted:
            state, reason = "lost", hosted.loss()
        elif markers.is_open:
            who = f"process {lease.pid} on {lease.host}" if lease else "the command"
            state, reason = "lost", f"{who}, which drove it, has died or fallen silent"
        elif not markers.outcome:
            reason = self._store.cancel_reason(id_)
        decided = result.summary.get("result", {})
        return RequestStatus(id_, markers.policy, state, reason, decided, standing)

    def with_unplanned(self, views: Mapping[str, RunView]) -> dict[str, RunView]:
        """Adds the runs that were asked for, and that no controller has handed to a queue.

        Of several requests for one run, the latest counts.
        """
        unplanned: dict[str, RunView] = {}
        for id_, markers in self.markers.items():
            is_relevant = markers.is_unfinished or (unplanned and markers.outcome == "done")
            if not is_relevant or not (request := self.record(id_)):
                continue
            for run_id in chain(*request.asked):
                unplanned.pop(run_id, None)
            for lane in request.lanes if markers.is_unfinished else ():
                for run in lane.runs:
                    if run.id not in views or views[run.id].run.generation < run.generation:
                        is_cancelled = not markers.cancelled.isdisjoint((run.id, EVERY_RUN))
                        unplanned[run.id] = RunView(run, lane, 0, None, None, True, is_cancelled)
        removed = RemovedRuns.read(self._reader.records).keys if unplanned else set()
        return {**views, **{k: v for k, v in unplanned.items() if v.run.key not in removed}}
