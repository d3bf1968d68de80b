"""What a runner knows about the job that it is part of."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import Plan, Run
from cloudrl.core.store.copying import CodeCache
from cloudrl.core.store.inputs import Fetcher, download, download_once
from cloudrl.core.store.layout import EVERY_RUN, ExperimentStore
from cloudrl.core.store.root import Store
from cloudrl.runner.process import processes
from cloudrl.runner.shutdown import Shutdown

_OUTAGE_TIMEOUT = 600

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    records: ExperimentStore
    plan: Plan
    name: str
    job_try: int  # the queue's count, from 1; it rises when the queue replaces a lost host
    shutdown: Shutdown
    code: CodeCache
    root: Path | None = None  # the user's own tree, on the machine that has it
    timeout_spans_tries: bool = False  # an attempt has only the time that interrupted ones left
    owns_gpus: bool = False  # no other job can use the GPUs that it sees

    def cancel_reason(self, run: Run) -> str | None:
        return self.records.cancel_reason(self.plan.id, run.key, EVERY_RUN)

    def input_fetcher(self, run: Run) -> Fetcher:
        """Returns how a run gets an s3:// input: those of a pack share one download."""
        plan = self.plan
        if self.root or (plan.settings.pack or 1) == 1:
            return download
        pack = next(job for job in plan.jobs if any(plan.runs[n].id == run.id for n in job))
        return partial(download_once, f"{plan.id} {self.name} {self.job_try}", len(pack))

    def retry(self, action: Callable[[], Result]) -> Result:
        """Retries through an outage of the store: hours of training may depend on one write."""
        return _retry(action, self.shutdown)


def _retry(action: Callable[[], Result], shutdown: Shutdown) -> Result:
    deadline = time.monotonic() + _OUTAGE_TIMEOUT
    pause = 1.0
    while True:
        try:
            return action()
        except CloudrlError as error:
            if not error.transient or shutdown.reason or time.monotonic() > deadline:
                raise
            print(f"cloudrl: {error}; trying again in {pause:g} s", file=sys.stderr, flush=True)
            shutdown.wait(pause)
            pause = min(pause * 2, 30)


@contextlib.contextmanager
def open_job(
    store: str,
    project: str,
    experiment: str,
    submission: str,
    *,
    shutdown: Shutdown,
    name: str,
    job_try: int = 1,
) -> Iterator[Job]:
    records = ExperimentStore(_retry(lambda: Store(store), shutdown), project, experiment)
    plan = _retry(lambda: records.plan(submission), shutdown)
    if plan is None:
        raise CloudrlError(f"The submission {submission} is missing from {store}. Submit again.")
    processes.adopt_orphans()
    processes.return_freed_memory()
    with contextlib.closing(CodeCache(records.backend)) as code:
        yield Job(records, plan, name, job_try, shutdown, code)
