"""The runner of a job in a container, started by its queue's bootstrap."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Callable
from functools import partial

from cloudrl.errors import CloudrlError
from cloudrl.runner.claims import execute
from cloudrl.runner.job import Job, open_job
from cloudrl.runner.shares import gpus_for
from cloudrl.runner.shutdown import Shutdown
from cloudrl.store.records import Run

# SIGKILL follows SIGTERM by 30 s on Batch, and the last upload needs its share of that.
_LONGEST_GRACE = 15


def main(
    submission: dict[str, str], index: int, name: str, job_try: int, on_this_machine: bool = False
) -> int:
    """Make the runs of one job of a submission, and return the job's exit code."""
    store, project, experiment, id_ = (
        submission[k] for k in ("store", "project", "experiment", "id")
    )

    def work(position: int) -> int:
        shutdown = (
            Shutdown("cloudrl was stopped")
            if on_this_machine
            else Shutdown("its host told it to stop", patience=_LONGEST_GRACE)
        )
        try:
            with open_job(
                store, project, experiment, id_, shutdown=shutdown, name=name, job_try=job_try
            ) as job:
                pack, gpus = job.plan.jobs[index], job.plan.settings.gpus
                if position >= len(pack):  # the last pack may be short
                    return 0
                if gpus and len(pack) > 1:
                    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(
                        map(str, gpus_for(position, gpus))
                    )
                return 0 if _make(job, job.plan.runs[pack[position]]) else 1
        except (CloudrlError, OSError) as error:
            print(f"cloudrl: {error}", file=sys.stderr)
            return 1

    size = int(submission.get("pack", 1))
    return work(0) if size == 1 else _side_by_side([partial(work, n) for n in range(size)])


def _side_by_side(tasks: list[Callable[[], int]]) -> int:
    """A process for each, since a runner takes all its descendants for its own run's."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # until there is a handler
    children = [_fork(task) for task in tasks]

    def pass_on(number: int, frame: object) -> None:
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)

    signal.signal(signal.SIGTERM, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    statuses = [os.waitpid(child, 0)[1] for child in children]
    return int(any(statuses))


def _fork(task: Callable[[], int]) -> int:
    child = os.fork()
    if child:
        return child
    exit_code = 1
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        exit_code = task()
    except BaseException:  # noqa: BLE001 (a child must never return into its parent's code)
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(exit_code)


def _make(job: Job, run: Run) -> bool:
    print(f"cloudrl logs {job.experiment.name} {run.id}  # shows this run", flush=True)
    report = execute(job, run)
    if report is None:
        print("cloudrl: nothing to do; the run has ended, is cancelled, or another job has it")
        return not job.shutdown.reason
    print(*report.last_lines, f"cloudrl: {report.state} {report.reason or ''}", sep="\n")
    return report.state == "succeeded"
