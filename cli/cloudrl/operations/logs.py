"""What runs printed, attempt after attempt."""

import itertools
from collections.abc import Iterator, Sequence

from cloudrl.operations.ledger import Ledger
from cloudrl.operations.pace import readings
from cloudrl.operations.standing import Standing
from cloudrl.results.labels import select
from cloudrl.store.layout import LOG
from cloudrl.store.manifest import RunFiles
from cloudrl.store.records import Run


class Logs:
    def __init__(self, ledger: Ledger, names: Sequence[str]) -> None:
        self._ledger = ledger
        self._first_reading = ledger.read()
        self.runs = select([standing.run for standing in self._first_reading.values()], names)
        self._positions: dict[str, tuple[int, int]] = {}  # the attempt, and the bytes read of it

    def read(self, follow: bool = False) -> Iterator[tuple[Run, bytes]]:
        """With `follow`, until the runs have ended."""
        unfinished = self.runs
        for reading in itertools.chain([self._first_reading], readings(self._ledger)):
            standings = [reading[run.id] for run in unfinished]
            for standing in standings:
                for chunk in self._new_output(standing):
                    yield standing.run, chunk
                if not (follow and standing.held):
                    yield from ((standing.run, line) for line in self._queues_account(standing))
            unfinished = [standing.run for standing in standings if standing.held]
            if not (follow and unfinished):
                return

    def _new_output(self, standing: Standing) -> Iterator[bytes]:
        files = RunFiles(self._ledger.experiment, standing.run)
        attempt, offset = self._positions.get(standing.run.key, (1, 0))
        while attempt <= standing.attempts:
            for chunk in files.read(attempt, LOG, offset):
                offset += len(chunk)
                yield chunk
            self._positions[standing.run.key] = (attempt, offset)
            attempt, offset = attempt + 1, 0
            if attempt <= standing.attempts:
                yield f"\n[cloudrl] attempt {attempt}\n".encode()

    def _queues_account(self, standing: Standing) -> Iterator[bytes]:
        """Where the runner never started or never finished, the queue knows more."""
        if standing.settled or standing.state == "running":
            return
        if standing.job and not standing.begun:
            for line in self._ledger.queue(standing.plan).job_log(standing.job):
                yield f"{line}\n".encode()
        (status,) = self._ledger.details([standing])
        yield f"[cloudrl] {status.state}: {status.reason or 'waiting for its turn'}\n".encode()
