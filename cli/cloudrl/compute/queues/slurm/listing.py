"""Lists a user's jobs with `squeue`, and reuses the answer, since a whole cluster shares Slurm."""

import re
import time
from contextvars import ContextVar
from dataclasses import dataclass

from cloudrl.compute.queues.slurm.client import SlurmError, call, environment

_FIELDS = ("ArrayJobID", "ArrayTaskID", "State", "RestartCnt", "exit_code", "SubmitTime", "Reason")
_SEPARATOR = "|"
_LOG = re.compile(r"/jobs/([^/]+)/(\d+)\+[^/]+\.log$")  # its plan, and its array's first job
_SHORTEST_REUSE, _LONGEST_REUSE = 1.0, 31.0
_LONG_WAIT = 60  # seconds of a command, after which it asks less than twice a minute

_listings: ContextVar[dict[str, "Listing"]] = ContextVar("listings")


@dataclass(frozen=True)
class Task:
    """One job of an array."""

    array: str
    id: str
    state: str
    restarts: int
    exit_code: int  # negative after a signal
    submitted: float | None
    reason: str


class Listing:
    def __init__(self, user: str) -> None:
        self._user = user
        self._plans: dict[str, dict[int, Task]] = {}
        self._error: SlurmError | None = None
        self._began = time.time()
        self.asked = 0.0  # when, last

    @property
    def is_in_long_wait(self) -> bool:
        return time.time() - self._began > _LONG_WAIT

    def tasks(self, plan_id: str, fresh: bool = False) -> dict[int, Task]:
        """Returns the jobs of a plan that Slurm still knows, by their index in the plan."""
        early = max(_SHORTEST_REUSE, (time.time() - self._began) / 8)
        if fresh or time.time() - self.asked > (_LONGEST_REUSE if self.is_in_long_wait else early):
            self.asked, self._error = time.time(), None
            try:
                self._plans = self._ask()
            except SlurmError as error:
                self._error = error
        if self._error:
            raise self._error
        return self._plans.get(plan_id, {})

    def expire(self) -> None:
        """Makes the next call ask squeue again, unless this command is in a long wait."""
        if not self.is_in_long_wait:
            self.asked = 0

    def _ask(self) -> dict[str, dict[int, Task]]:
        columns = "".join(f"{field}:{_SEPARATOR}," for field in (*_FIELDS, "Name")) + "STDOUT:"
        command = ["squeue", "--noheader", "--all", "--array", "--states=all"]
        command += [f"--user={self._user}", f"--Format={columns}"]
        plans: dict[str, dict[int, Task]] = {}
        for line in call(command, env=environment() | {"SLURM_TIME_FORMAT": "%s"}).splitlines():
            *fields, name_and_log = line.strip().split(_SEPARATOR, len(_FIELDS))  # any text
            plan_id, first = _place_of(name_and_log)
            if len(fields) < len(_FIELDS) or not first.isdigit():
                continue
            array, indexes, state, restarts, status, submitted, reason = fields
            since = float(submitted) if submitted.isdigit() else None
            code = _exit_code(status)
            for index in _expanded(indexes):
                task = Task(array, f"{array}_{index}", state, int(restarts), code, since, reason)
                plans.setdefault(plan_id, {})[int(first) + index] = task
        return plans


def listing_of(user: str) -> Listing:
    """Returns the listing of a user's jobs, which all the plans of one command share."""
    listings = _listings.get({})
    _listings.set(listings)
    return listings.setdefault(user, Listing(user))


def _place_of(name_and_log: str) -> tuple[str, str]:
    """Parses a job's plan and first index from its log's path or its name, as either may change."""
    if log := _LOG.search(name_and_log):
        return log[1], log[2]
    name = name_and_log.partition(f"{_SEPARATOR}/")[0].rstrip(_SEPARATOR)
    *_, plan_id, first = ["", *name.split(".")]  # as `job_name` writes it
    return plan_id, first


def _exit_code(text: str) -> int:
    """Parses an exit code: CODE:SIGNAL or nothing since Slurm 23.02, and a wait status before."""
    code, colon, signal = text.partition(":")
    if colon:
        return -int(signal) or int(code)
    status = int(text or 0)
    return -(status & 127) or status >> 8 & 255


def _expanded(indexes: str) -> list[int]:
    """Expands indexes such as 0-3,7%2, the form in which jobs that never started stay listed."""
    spans = (span.split("-") for span in indexes.partition("%")[0].split(","))
    ends = [(int(span[0]), int(span[-1])) for span in spans if all(map(str.isdigit, span))]
    return [index for first, last in ends for index in range(first, last + 1)]
