"""Follows how a study's stages stand, as `cloudrl status` tells it."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from cloudrl.control.policies.search.stored_result import with_search
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.status import Status
from cloudrl.state.studies import Stages
from cloudrl.state.summary import whole_status
from cloudrl.ui.live.catalog import fresh
from cloudrl.ui.live.controller_panel import ControllerPanel, ControllerPanels
from cloudrl.ui.live.follower import Follower
from cloudrl.ui.status_text import MOST_ROWS

_PATIENCE = 0.5  # seconds for the first reading, after which the page is sent without it
_RECHECK_IN_BUCKET = 60  # seconds; telling whether runs are stale takes many requests


@dataclass(frozen=True, eq=False)
class StudyState:
    stages: Stages
    status: Status
    controllers: tuple[ControllerPanel, ...]


class _Reading(NamedTuple):
    version: object
    time: float
    status: Status


class WatchedStudy(Follower):
    def __init__(self, reader: StateReader) -> None:
        super().__init__()
        self._reader, self._controllers = fresh(reader), ControllerPanels()
        self._parts: dict[str, StateReader] = {}
        self._readings: dict[str, _Reading] = {}
        self.state: StudyState | None = None  # until it is read, and once it is removed

    @property
    def is_cheap_to_read(self) -> bool:
        return bool(self._reader.records.backend.local_path(""))

    def look(self) -> StudyState | None:
        self.want(_PATIENCE)
        return self.state

    def update(self) -> None:
        stages = Stages.read(self._reader)
        if not (stages and stages.parts and (request := stages.request())):
            self.state = None
            return
        earlier = self.state and self.state.status.request
        if not earlier or earlier.id != request.id:  # it was submitted again
            self._parts, self._readings = stages.open(), {}
        status = stages.status(list(map(self._status, self._parts.values())), request)
        self.state = StudyState(stages, status, self._controllers.read([self._reader]))

    def _status(self, reader: StateReader) -> Status:
        views, requests = reader.read(), Requests.read(reader)
        runs = [(view.plan.id, view.attempts, view.state) for view in views.values()]
        version, last = (runs, requests.markers), self._readings.get(reader.name)
        is_busy = any(view.held for view in views.values()) or requests.live()
        is_recent = last and time.monotonic() < last.time + _RECHECK_IN_BUCKET
        is_due = is_busy or self.is_cheap_to_read or not is_recent
        if last and last.version == version and not is_due:
            return last.status
        status = whole_status(reader, views, requests, MOST_ROWS)
        status = with_search(status, reader, views, requests)
        self._readings[reader.name] = _Reading(
            None if is_busy else version, time.monotonic(), status
        )
        return status
