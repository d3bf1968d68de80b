"""Sends a plan's job arrays to Slurm, each at most once."""

import contextlib
import re
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cloudrl.model.records import Plan
from cloudrl.queues.secrets import secret_values
from cloudrl.queues.shipping import bootstrap_text, job_variable, runner_bundle
from cloudrl.queues.slurm import script
from cloudrl.queues.slurm.client import SlurmError, call
from cloudrl.queues.slurm.listing import Listing
from cloudrl.store.layout import ExperimentStore

_SHIPPED = ("queues/slurm/__init__.py", "queues/slurm/node.py")
_PAUSES = (0, 1, 2, 4)  # before each look for a job whose reply was lost


def log_of(records: ExperimentStore, plan: Plan, job: int, largest: int) -> str | None:
    """Finds what a plan's job printed itself, given the size of its arrays."""
    key = f"{records.jobs_key(plan.id)}/{job - job % largest}+{job % largest}.log"
    return records.backend.url(key) if records.backend.exists(key) else None


def _array_in(reply: str) -> str:
    """Reads the id in sbatch's reply, around which a site's wrapper may print its own lines."""
    if match := re.search(r"^(?:Submitted batch job )?(\d+)(;\S+)?$", reply, re.MULTILINE):
        return match[1]
    error = SlurmError(f"sbatch gave no job id, but {reply.strip()!r}")
    error.transient = True
    raise error


@dataclass(frozen=True)
class Arrays:
    """A plan's jobs, in arrays of at most `largest`."""

    records: ExperimentStore
    plan: Plan
    root: Path
    options: Mapping[str, str]  # of each job
    largest: int
    at_once: int | None

    def preview(self) -> Iterator[dict[str, Any]]:
        """Yields each call of sbatch, in a form that a shell would take."""
        for first in self._firsts():
            command, text = self._request(first, "PREVIOUS_ARRAY" if first else None)
            operation = " \\\n    ".join(map(shlex.quote, command))
            yield {"operation": operation, "request": f"<<'END'\n{text}END"}

    def send(self, listing: Listing, lock: int) -> None:
        self.records.backend.write(*runner_bundle(*_SHIPPED))
        self.records.backend.write(self._bootstrap_key(), bootstrap_text().encode())
        secrets, previous = secret_values(self.plan.settings), None
        for first in self._firsts():
            try:
                reply = call(*self._request(first, previous), env=secrets, lock=lock)
                previous = _array_in(reply)
            except SlurmError as error:
                if not error.transient or not (previous := self._find(first, listing)):
                    raise

    def _find(self, first: int, listing: Listing) -> str | None:
        """Looks for an array that sbatch did not confirm. To send it again might double it."""
        for pause in _PAUSES:
            time.sleep(pause)
            with contextlib.suppress(SlurmError):  # the caller raises sbatch's own
                if task := listing.tasks(self.plan.id, fresh=True).get(first):
                    return task.array
        return None

    def _firsts(self) -> range:
        return range(0, len(self.plan.jobs), self.largest)

    def _bootstrap_key(self) -> str:
        return f"{self.records.jobs_key(self.plan.id)}/bootstrap.py"

    def _request(self, first: int, previous: str | None) -> tuple[list[str], str]:
        records, plan = self.records, self.plan
        logs = records.backend.url(records.jobs_key(plan.id))
        label = self.options.get("job-name") or records.name
        options = {
            **self.options,
            "job-name": script.job_name(label, plan.id, first),
            "array": script.array(min(self.largest, len(plan.jobs) - first), self.at_once),
            "chdir": str(self.root),
            "output": f"{logs.replace('%', '%%')}/{first}+%a.log",
            "open-mode": "append",
            "parsable": "",
        }
        if previous and self.at_once:  # Slurm throttles each array on its own
            options["dependency"] = f"afterany:{previous}"
        job: dict[str, Any] = {
            **job_variable(records, plan, "cloudrl.queues.slurm.node:main", *_SHIPPED),
            "root": str(self.root),
            "first": first,
            "pack": max(map(len, plan.jobs)),
        }
        bootstrap = records.backend.url(self._bootstrap_key())
        text = script.script(plan.queue["setup"], job, sys.executable, bootstrap)
        return script.sbatch(options), text
