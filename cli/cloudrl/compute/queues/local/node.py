"""The environment of a long-lived runner, which fills one slot of the local queue.

Each line on stdin is the index of a run to execute. Each line on stdout answers with the run's
`state`, which is null if it was not this runner's to execute, and with whether the runner was
`signalled` and so ends. A runner that gives up answers with an `error` instead.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterable

from cloudrl.core.records import AttemptReport, Plan, Run
from cloudrl.runner.job_environment import JobEnvironment
from cloudrl.runner.process.orphans import start_sweeper
from cloudrl.runner.shutdown import Shutdown


class LocalEnvironment(JobEnvironment):
    def begin(self) -> None:
        start_sweeper()
        if "://" not in self.store:
            os.chdir(self.store)  # see `storage_for`

    def listen_for_shutdown(self) -> Shutdown:
        shutdown = Shutdown.listen("cloudrl was stopped", lifeline=sys.stdin.fileno())
        shutdown.listen_for_own_signal()
        return shutdown

    def runs(self, plan: Plan, position: int) -> Iterable[Run]:
        return (plan.runs[int(line)] for line in sys.stdin)

    def tell_outcome(self, report: AttemptReport | None, was_stopped: bool) -> int:
        _answer(state=report.state if report else None, signalled=was_stopped)
        return 0

    def tell_error(self, error: Exception) -> int:
        _answer(error=str(error))
        return 1


def _answer(**answer: str | bool | None) -> None:
    with contextlib.suppress(BrokenPipeError):  # cloudrl was killed; the store has the outcome
        os.write(sys.stdout.fileno(), f"{json.dumps(answer)}\n".encode())
