"""Reads what runs printed, attempt after attempt, and what their controller did."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing

from cloudrl.core.errors import Refused
from cloudrl.core.records import Run
from cloudrl.core.store.layout import node_log
from cloudrl.core.store.manifest import RunFiles
from cloudrl.state.lives import ControllerLog
from cloudrl.state.polling import Poller, readings
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView

_RUNS_AHEAD = 32
_HEAD = 2**19


def controller_output(reader: StateReader, follow: bool) -> Iterator[bytes]:
    """Yields the log of the latest detached controller. With `follow`, until that has ended."""
    requests = Requests.read(reader)
    request = next((id_ for id_ in reversed(requests.markers) if requests.controller(id_)), None)
    if not (request and (controller := requests.controller(request))):
        raise Refused(f"'{reader.name}' has had no detached controller, so there is no such log.")
    stored, poller = ControllerLog(controller.job), Poller(reader, may_rest=False)
    while True:
        with poller.reading():
            controller = Requests.read(reader).controller(request) or controller
            goes_on = follow and (controller.driver or controller.state.alive)
            yield from stored.new_output()
            if not goes_on:
                break
        poller.pause()
    if lines := list(controller.job_log()):
        yield "\n".join(["[cloudrl] its last job printed:", *lines, ""]).encode()


class LogReader:
    """Reads the logs of the runs in `views`, with their secrets hidden."""

    def __init__(self, reader: StateReader, views: dict[str, RunView], node: int = 0) -> None:
        most = max((view.plan.settings.node_count for view in views.values()), default=node + 1)
        if node >= most and not any(view.run.after for view in views.values()):  # it had more once
            nodes = f"{most} nodes, counted from 0" if most > 1 else "one node"
            raise Refused(f"There is no node {node}: a run of '{reader.name}' has {nodes}.")
        self._name = node_log(node)
        self._reader, self._first_reading = reader, views
        self._positions: dict[str, tuple[int, int]] = {}  # the attempt, and the bytes read of it

    def read(self, follow: bool = False) -> Iterator[tuple[Run, bytes]]:
        """Yields the logs piece by piece. With `follow`, it goes on until the runs have ended."""
        unfinished = [view.run for view in self._first_reading.values()]
        for reading in itertools.chain([self._first_reading], readings(self._reader)):
            views = [reading[run.id] for run in unfinished]
            heads = self._reader.stream(self._head, views, _RUNS_AHEAD)
            for view, head in zip(views, heads, strict=True):
                rest = self._new_output(view) if len(head) >= _HEAD else ()
                chunks = self._reader.secret_filter(view.plan).chunks(itertools.chain([head], rest))
                yield from ((view.run, chunk) for chunk in chunks)
                if not (follow and view.held):
                    yield from ((view.run, line) for line in self._queue_log(view))
            unfinished = [view.run for view in views if view.held]
            if not (follow and unfinished):
                return

    def _head(self, view: RunView) -> bytes:
        """Prefetches the start of a run's new output, and leaves no download open."""
        head = b""
        with closing(self._new_output(view)) as chunks:
            while len(head) < _HEAD and (chunk := next(chunks, b"")):
                head += chunk
        return head

    def _new_output(self, view: RunView) -> Generator[bytes, None, None]:
        files = RunFiles(self._reader.records, view.run)
        attempt, offset = self._positions.get(view.run.key, (1, 0))
        while attempt <= view.attempts:
            for chunk in files.read(attempt, self._name, offset):
                offset += len(chunk)
                self._positions[view.run.key] = (attempt, offset)
                yield chunk
            attempt, offset = attempt + 1, 0
            if attempt <= view.attempts:
                self._positions[view.run.key] = (attempt, offset)
                yield f"\n[cloudrl] attempt {attempt}\n".encode()

    def _queue_log(self, view: RunView) -> Iterator[bytes]:
        """Yields what the queue knows of a run whose runner never started or never finished."""
        if view.settled or view.state == "running":
            return
        if view.job and not view.begun:
            for line in self._reader.queue(view.plan).job_log(view.job):
                yield f"{line}\n".encode()
        (status,) = self._reader.details([view])
        yield f"[cloudrl] {status.state}: {status.reason or 'waiting for its turn'}\n".encode()
