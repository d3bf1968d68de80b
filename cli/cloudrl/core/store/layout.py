"""Reads and writes one experiment's records, and knows their keys in the store."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import Any, cast

from cloudrl.core.records import (
    END_MARKS,
    AttemptReport,
    Claim,
    JobState,
    Mark,
    Plan,
    Run,
    decode,
    encode,
)
from cloudrl.core.store.backend import Backend
from cloudrl.core.store.root import Loads, Store

FILES = "files"
LOG = "log.txt"
MANIFEST = "manifest.json"
METRICS = "metrics.jsonl"
METRICS_SUMMARY = "metrics-summary.jsonl"
MOUNT_STAMPS = "mounts.json"
MOUNT_USE = "mounts.log"
SAVES = "saves.jsonl"
SOFTWARE = "software.json"
EVERY_RUN = "all"  # in place of a run's key, in a cancel marker

STATE_KEY = re.compile(rf"([\w-]+)\.(\d+)\.(running|{'|'.join(END_MARKS)})")
# Says when the mark of that name was first written, since a copy of it has a later time.
TIME_KEY = re.compile(rf"({STATE_KEY.pattern})\.at-(?P<time>\d+)")
SUBMISSION_ID = re.compile(r"\d{8}-\d{6}-\d{6}-[0-9a-f]{6}")
_CANCEL = "cancel-"
_LABELS = "labels-"
REMOVED = "removed-"


@dataclass
class Markers:
    """What the names of a submission's marker files say: closed, cancelled or removed."""

    closed: bool = False
    cancelled: set[str] = field(default_factory=set)
    labels: list[str] = field(default_factory=list)  # later changes to its runs', oldest first
    removed: set[str] = field(default_factory=set)

    def hides(self, run_key: str) -> bool:
        """Tells whether `cloudrl rm` has taken the run out of this plan."""
        return run_key in self.removed or EVERY_RUN in self.removed


def new_submission_id() -> str:
    """Returns a new id, which sorts by time and is valid in a Batch name."""
    return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S-%f}-{os.urandom(3).hex()}"


def node_log(node: int) -> str:
    """Names an attempt's log of one of its nodes."""
    return f"node-{node}.log" if node else LOG


def time_key(state_key: str, written: float) -> str:
    return f"{state_key}.at-{written:.0f}"


class ExperimentStore:
    def __init__(self, store: Store, project: str, name: str) -> None:
        self.store = store
        self.project = project
        self.name = name
        self._prefix = f"{project}/{name}"

    @cached_property
    def backend(self) -> Backend:
        return self.store.backend

    def key(self, name: str = "") -> str:
        return f"{self._prefix}/{name}" if name else self._prefix

    # Submissions

    def submission_key(self, submission: str, name: str) -> str:
        return f"{self._prefix}/submissions/{submission}/{name}"

    def submissions(self) -> dict[str, Markers]:
        """Lists the submissions, oldest first."""
        keys = sorted(self.backend.keys(f"{self._prefix}/submissions"))
        entries = [key.partition("/")[::2] for key in keys]
        found = {submission: Markers() for submission, name in entries if name == "plan.json"}
        for submission, name in entries:
            if submission in found and name == "closed.json":
                found[submission].closed = True
            elif submission in found and name.startswith(_CANCEL):
                found[submission].cancelled.add(name[len(_CANCEL) :])
            elif submission in found and name.startswith(_LABELS):
                found[submission].labels.append(name)
            elif submission in found and name.startswith(REMOVED):
                found[submission].removed.add(name[len(REMOVED) :])
        return found

    def submissions_since(self, listed: dict[str, Markers]) -> dict[str, Markers]:
        """Lists them again. In a folder that costs a call for each, spared if all were closed."""
        if self.backend.local_path("") and all(markers.closed for markers in listed.values()):
            names = self.backend.folders(f"{self._prefix}/submissions")
            if listed.keys() == set(names):
                return listed
        return self.submissions()

    def write_plan(self, plan: Plan) -> None:
        self.store.write(self.submission_key(plan.id, "plan.json"), plan)

    def plan(self, submission: str) -> Plan | None:
        return self.store.read(self.submission_key(submission, "plan.json"), Plan.decode)

    def close(self, submission: str, jobs: dict[str, JobState]) -> None:
        """Records that a submission's jobs have ended, and how, for runs that left no report."""
        self.backend.create(self.submission_key(submission, "closed.json"), encode(jobs))

    def is_closed(self, submission: str) -> bool:
        return self.backend.exists(self.submission_key(submission, "closed.json"))

    def closed_jobs(self, submission: str) -> dict[str, JobState]:
        def parse(data: dict[str, Any]) -> dict[str, JobState]:
            return {run_key: decode(JobState, job) for run_key, job in data.items()}

        return self.store.read(self.submission_key(submission, "closed.json"), parse) or {}

    def cancel(self, submission: str, run_key: str, reason: str) -> None:
        self.store.write(self.submission_key(submission, _CANCEL + run_key), {"reason": reason})

    def cancel_reason(self, submission: str, *run_keys: str) -> str | None:
        """Returns the reason in the first of these cancel markers that exists."""
        for run_key in run_keys:
            key = self.submission_key(submission, _CANCEL + run_key)
            reason = self.store.read(key, lambda data: str(data["reason"]))
            if reason is not None:
                return reason
        return None

    def removal_keys(self, submission: str, run_key: str) -> list[str]:
        """Locates what `mark_removed` writes."""
        return [self.submission_key(submission, kind + run_key) for kind in (_CANCEL, REMOVED)]

    def mark_removed(self, submission: str, run_key: str) -> None:
        """Takes a run out of a plan. To its jobs, and to an older cloudrl, it is cancelled."""
        self.cancel(submission, run_key, "removed by `cloudrl rm`")
        self.backend.write(self.submission_key(submission, REMOVED + run_key), b"")

    def relabel(self, submission: str, labels: dict[str, dict[str, Any]]) -> None:
        """Records new labels for some of a plan's runs, by their ids."""
        key = self.submission_key(submission, f"{_LABELS}{new_submission_id()}.json")
        self.store.write(key, labels)

    def labels(self, submission: str, name: str) -> dict[str, dict[str, Any]]:
        return self.store.read(self.submission_key(submission, name), dict) or {}

    def jobs_key(self, submission: str) -> str:
        """Locates the folder for what a plan's jobs print, where their queue does not keep it."""
        return f"{self._prefix}/jobs/{submission}"

    def policy_key(self, name: str) -> str:
        """Locates what a policy keeps from one request to the next, such as a search's journal."""
        return f"{self._prefix}/policy/{name}"

    def record_reuse(self, changes: list[list[str]]) -> None:
        """Notes the changes that `--reuse` accepts: each a kind, a name and two versions."""
        self.store.write(f"{self._prefix}/reused/{new_submission_id()}.json", changes)

    def reused(self) -> list[list[str]]:
        """Lists the accepted changes. A record that is only a name joins two whole snapshots."""
        changes: list[list[str]] = []
        for name in sorted(self.backend.keys(f"{self._prefix}/reused")):
            if name.endswith(".json"):
                changes += self.store.read(f"{self._prefix}/reused/{name}", list) or []
            else:
                changes.append(["snapshot", "", *name.split(".")])
        return changes

    def record_import(self, run: Run, fingerprint: str) -> None:
        """Notes which files, by their content, an imported run was read from."""
        self.backend.write(f"{self._prefix}/imported/{run.id}.{fingerprint}", b"")

    def imported(self) -> dict[str, str]:
        """Returns the id of the run that each fingerprint was imported as."""
        pairs = (key.partition(".") for key in self.backend.keys(f"{self._prefix}/imported"))
        return {fingerprint: run_id for run_id, _, fingerprint in pairs}

    # Attempts

    def marks(self) -> dict[str, tuple[int, Mark]]:
        """Returns the number and mark of each run's latest attempt, from key names alone."""
        matches = map(STATE_KEY.fullmatch, self.backend.keys(f"{self._prefix}/state"))
        latest: dict[str, tuple[int, Mark]] = {}
        for match in filter(None, matches):
            run_key, text, mark = match.groups()
            number, known = int(text), latest.get(run_key)
            if not known or number > known[0] or (number == known[0] and mark != "running"):
                latest[run_key] = number, cast(Mark, mark)
        return latest

    def attempt_times(self) -> dict[tuple[str, int], tuple[float, float | None]]:
        """Returns when each attempt was claimed and reported on, from a listing alone."""
        began, ended = {}, {}
        times = {key: when for key, _, when in self.backend.entries(f"{self._prefix}/state")}
        for noted in filter(None, map(TIME_KEY.fullmatch, list(times))):
            if noted[1] in times:
                times[noted[1]] = min(times[noted[1]], float(noted["time"]))
        for key, when in times.items():
            match = STATE_KEY.fullmatch(key)
            if match and match[3] == "running":
                began[match[1], int(match[2])] = when
            elif match:
                ended[match[1], int(match[2])] = when
        return {attempt: (when, ended.get(attempt)) for attempt, when in began.items()}

    def claim(self, run: Run, attempt: int, claim: Claim) -> bool:
        """Tries to take an attempt. Of all the jobs that try, exactly one gets True."""
        return self.backend.create(self._state_key(run, attempt, "running"), encode(claim))

    def claimant(self, run: Run, attempt: int) -> Claim | None:
        return self.store.read(self._state_key(run, attempt, "running"), partial(decode, Claim))

    def latest_claim(self, run: Run) -> tuple[int, Claim | None]:
        """Returns the number and any claim of the run's latest attempt since it was planned."""
        attempt = run.after + 1
        while self.claimant(run, attempt + 1):
            attempt += 1
        return attempt, self.claimant(run, attempt)

    def end_mark(self, run: Run, attempt: int) -> Mark | None:
        keys = {mark: self._state_key(run, attempt, mark) for mark in END_MARKS}
        return next((mark for mark, key in keys.items() if self.backend.exists(key)), None)

    def write_report(self, run: Run, attempt: int, report: AttemptReport) -> None:
        """Stores a report. Any but a `running` one ends the attempt."""
        self.store.write(self._report_key(run, attempt, report.mark), report)

    def report(
        self, run: Run, attempt: int, mark: Mark, loads: Loads = json.loads
    ) -> AttemptReport | None:
        key = self._report_key(run, attempt, mark)
        return self.store.read(key, partial(decode, AttemptReport), loads)

    # Files

    def run_prefix(self, run: Run) -> str:
        return f"{self._prefix}/runs/{run.key}"

    def file_versions(self) -> dict[str, dict[str, str]]:
        """Lists what every run has stored, by the run's key, with each file's version."""
        found: dict[str, dict[str, str]] = {}
        for key, version in self.backend.versions(f"{self._prefix}/runs").items():
            run_key, _, name = key.partition("/")
            found.setdefault(run_key, {})[name] = version
        return found

    def outputs_url(self, run: Run, attempt: int) -> str:
        """Locates the outputs: one place in a folder, and one for each attempt in S3."""
        url = self.backend.url(self.run_prefix(run))
        return f"{url}/{max(attempt, 1)}/{FILES}" if url.startswith("s3://") else f"{url}/{FILES}"

    def _state_key(self, run: Run, attempt: int, mark: Mark) -> str:
        return f"{self._prefix}/state/{run.key}.{attempt}.{mark}"

    def _report_key(self, run: Run, attempt: int, mark: Mark) -> str:
        if mark == "running":
            return f"{self.run_prefix(run)}/{attempt}/progress.json"
        return self._state_key(run, attempt, mark)


def every_experiment(store: Store, project: str | None = None) -> list[ExperimentStore]:
    """Lists a store's experiments: those of one project, or else of all."""
    projects = (name for name in store.projects() if project in (None, name))
    return [ExperimentStore(store, p, name) for p in projects for name in store.experiments(p)]
