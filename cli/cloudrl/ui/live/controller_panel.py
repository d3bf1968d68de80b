"""Follows detached controllers for the live page: where each is, its failure and its log."""

from collections.abc import Sequence
from dataclasses import dataclass

from cloudrl.state.controllers import DetachedController
from cloudrl.state.lives import ControllerLog
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.ui.run_text import without_codes

_TAIL_LINES = 25


@dataclass(frozen=True)
class ControllerPanel:
    job: str
    standing: str | None
    failure: str | None
    log: str


class ControllerPanels:
    def __init__(self) -> None:
        self._logs: dict[str, tuple[ControllerLog, list[str]]] = {}  # by job, with the last lines
        self._lost: set[str] = set()  # the jobs whose own output it has asked their queue for

    def read(self, readers: Sequence[StateReader]) -> tuple[ControllerPanel, ...]:
        """Describes the controller of each experiment's latest request, if that was detached."""
        panels: dict[str, ControllerPanel] = {}
        for requests in map(Requests.read, readers):
            latest = next(requests.latest(), None)
            controller = requests.controller(latest) if latest else None
            if not (latest and controller):
                continue
            status, id_ = requests.status(latest), controller.job.id
            if id_ not in panels or status.state != "done":  # as other parts may have ended
                failure = f"The work stopped: {status.reason}." if status.is_cut_short else None
                log = self._tail(controller, is_lost=status.state == "lost")
                panels[id_] = ControllerPanel(id_, status.controller, failure, log)
        return tuple(panels.values())

    def _tail(self, controller: DetachedController, is_lost: bool) -> str:
        job = controller.job
        stored, lines = self._logs.setdefault(job.id, (ControllerLog(job), []))
        lines += b"".join(stored.new_output()).decode(errors="replace").splitlines()
        if is_lost and job.id not in self._lost:  # it may have failed before it could store a line
            self._lost.add(job.id)
            lines += controller.job_log()
        del lines[:-_TAIL_LINES]
        return "\n".join(map(without_codes, lines))
