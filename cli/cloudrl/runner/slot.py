"""A long-lived runner for one slot of the local queue.

Its arguments name a submission. Each line on stdin is the index of a run to execute, and each
line on stdout answers: {"state": ...}, which is null if the run was not ours to execute, or
{"error": ...} just before this process gives up. After a signal it adds {"signalled": true} to
its answer, and ends.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from cloudrl.core.errors import CloudrlError
from cloudrl.core.store.paths import FollowedFolder
from cloudrl.runner.claims import execute
from cloudrl.runner.job import open_job
from cloudrl.runner.process.orphans import post_sweeper
from cloudrl.runner.shutdown import Shutdown


def main(store: str, project: str, experiment: str, submission: str, root: str) -> None:
    shutdown = Shutdown("cloudrl was stopped", lifeline=sys.stdin.fileno())
    shutdown.listen_for_own_signal()
    post_sweeper()
    tree = FollowedFolder.open(root)
    if "://" not in store:
        os.chdir(store)  # see `storage_for`
    with open_job(
        store, project, experiment, submission, shutdown=shutdown, name=submission
    ) as job:
        for line in sys.stdin:
            report = execute(replace(job, root=Path(tree.path)), job.plan.runs[int(line)])
            _answer(state=report.state if report else None, signalled=bool(shutdown.reason))
            if shutdown.reason:
                return


def _answer(**answer: str | bool | None) -> None:
    with contextlib.suppress(BrokenPipeError):  # cloudrl was killed; the store has the outcome
        os.write(sys.stdout.fileno(), f"{json.dumps(answer)}\n".encode())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (CloudrlError, OSError) as error:
        _answer(error=str(error))
        sys.exit(1)
