"""A long-lived runner for one slot of the local queue.

Its arguments name a submission. Each line on stdin is the index of a run to make, and each
line on stdout answers: {"state": ...}, which is null if the run was not ours to make, or
{"error": ...} just before this process gives up.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path

from cloudrl.errors import CloudrlError
from cloudrl.runner.claims import execute
from cloudrl.runner.job import open_job
from cloudrl.runner.shutdown import Shutdown


def main(store: str, project: str, experiment: str, submission: str, root: str) -> None:
    shutdown = Shutdown("cloudrl was stopped", lifeline=sys.stdin.fileno())
    with open_job(
        store, project, experiment, submission, shutdown=shutdown, name=submission, root=Path(root)
    ) as job:
        for line in sys.stdin:
            report = execute(job, job.plan.runs[int(line)])
            _answer(state=report.state if report else None)


def _answer(**answer: str | None) -> None:
    with contextlib.suppress(BrokenPipeError):  # cloudrl was killed; the store has the outcome
        os.write(sys.stdout.fileno(), f"{json.dumps(answer)}\n".encode())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (CloudrlError, OSError) as error:
        _answer(error=str(error))
        sys.exit(1)
