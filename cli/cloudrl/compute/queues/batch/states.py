"""Turns Batch's description of a job into the state of its runs."""

import time
from collections.abc import Callable
from typing import Any

from cloudrl.core.failure_causes import TOO_LARGE, UNDETERMINED, WAITING_FOR_HOST, explained
from cloudrl.core.records import JobState, Plan

FORGOTTEN = JobState("interrupted", "Batch no longer knows its job")
UNSENT = JobState("interrupted", "its job was never submitted")
LONGEST_SUBMISSION = 900  # after this, a submitter that we cannot see is taken for dead
SHOWS_WITHIN = 60  # seconds; AWS does not promise that a new job shows at once

_WAITING = {
    "SUBMITTED": "Batch is accepting the job",
    "PENDING": "Batch is accepting the job",
    "RUNNABLE": WAITING_FOR_HOST,
    "STARTING": "pulling the image",
}
_USUAL_WAIT = 600  # for a new host to start
_NO_HOST_YET = "JOB_RESOURCE_REQUIREMENT"  # said of a job that is too large, and in a cold start


def has_ended(job: dict[str, Any]) -> bool:
    array = job.get("arrayProperties", {})
    children = array.get("statusSummary") or {}
    children_ended = children.get("SUCCEEDED", 0) + children.get("FAILED", 0)
    return job["status"] in ("SUCCEEDED", "FAILED") or children_ended == array.get("size")


def is_large_and_waiting(job: dict[str, Any]) -> bool:
    """Tells whether an array has many children, of which none has started."""
    array = job.get("arrayProperties", {})
    statuses = {status for status, count in (array.get("statusSummary") or {}).items() if count}
    return array.get("size", 0) > 100 and statuses <= set(_WAITING) and not has_ended(job)


def may_have_passed_over(job: dict[str, Any], plan: Plan) -> bool:
    """Tells whether a job may have skipped a run, because another job had claimed it."""
    in_pack = plan.settings.is_packed
    return job["status"] == "SUCCEEDED" or (in_pack and has_ended(job) and "startedAt" in job)


def job_state(
    job: dict[str, Any],
    parent: dict[str, Any] | None = None,
    is_too_large: Callable[[], bool] = lambda: False,
) -> JobState:
    """Reads a job's state. `is_too_large` is asked only if Batch doubts the job's size."""
    status, why = job["status"], job.get("statusReason", "")
    if status == "RUNNING":
        return JobState("running", "setting up")
    if status in _WAITING:
        return _waiting(job, why or (parent or {}).get("statusReason", ""), is_too_large)

    container, log = container_of(job), _log_of(job)
    exit_code = container.get("exitCode")
    if status == "SUCCEEDED":
        swallowed = 'its job ended without making the run; an image\'s ENTRYPOINT must `exec "$@"`'
        return JobState("failed", swallowed, None, log)
    reason = explained("; ".join(filter(None, (why, container.get("reason")))) or "its job failed")
    if why.startswith("Canceled by JobStateTimeLimit"):  # the queue's own rule, and no person
        if _NO_HOST_YET in why and is_too_large():
            return JobState("failed", f"{TOO_LARGE} ({why})")
        may_start_later = "CAPACITY:" in why or _NO_HOST_YET in why
        return JobState("interrupted" if may_start_later else "failed", reason)
    if job.get("isCancelled") or job.get("isTerminated"):
        return JobState("cancelled", reason, exit_code, log)
    if why.startswith("Host EC2"):
        return JobState("interrupted", reason, None, log)
    if "exceeded timeout" in why:
        return JobState("timed_out", reason, exit_code, log)
    return JobState("failed", reason, exit_code, log)


def controller_state(job: dict[str, Any]) -> JobState:
    """Reads the state of a controller's job, which has no report to speak for it."""
    if job["status"] == "SUCCEEDED":
        return JobState("succeeded", log=_log_of(job))
    return JobState("running", log=_log_of(job)) if job["status"] == "RUNNING" else job_state(job)


def container_of(job: dict[str, Any]) -> dict[str, Any]:
    """Describes a job's container. A multi-node job has none but those of its ranges and tries."""
    ranges = job.get("nodeProperties", {}).get("nodeRangeProperties") or [{}]
    sources = (ranges[0], (job.get("attempts") or [{}])[-1], job)
    return {key: value for each in sources for key, value in each.get("container", {}).items()}


def _log_of(job: dict[str, Any]) -> dict[str, str] | None:
    container = container_of(job)
    options = container.get("logConfiguration", {}).get("options", {})
    group, stream = options.get("awslogs-group", "/aws/batch/job"), container.get("logStreamName")
    return {"group": group, "stream": stream} if stream else None


def _waiting(job: dict[str, Any], why: str, is_too_large: Callable[[], bool]) -> JobState:
    last = (job.get("attempts") or [{}])[-1]
    milliseconds = last.get("stoppedAt") or job.get("createdAt")
    since = milliseconds and milliseconds / 1000
    reason = _WAITING[job["status"]]
    is_late = job["status"] == "RUNNABLE" and since and time.time() - since > _USUAL_WAIT
    is_blocked = why.startswith(("MISCONFIGURATION:", "ACTION_REQUIRED"))
    if _NO_HOST_YET in why:
        if is_blocked := is_too_large():
            reason += f": {TOO_LARGE} ({why})"
        elif is_late:
            reason += f": {explained(why)}"
    elif why and why != last.get("statusReason"):
        reason += f": {explained(why)}"
    elif is_late:
        reason += f"; {UNDETERMINED}"
    if last:
        ended = last.get("container", {}).get("reason") or last.get("statusReason", "no reason")
        reason += f". On its last try, {explained(ended)}"
    return JobState("pending", reason, since=since, is_blocked=is_blocked)
