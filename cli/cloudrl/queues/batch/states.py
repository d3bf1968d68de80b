"""What a Batch job's description means for its run."""

from typing import Any

from cloudrl.store.records import JobState

FORGOTTEN = JobState("interrupted", "Batch no longer knows its job")

_WAITING = {
    "SUBMITTED": "Batch is accepting the job",
    "PENDING": "Batch is accepting the job",
    "RUNNABLE": "waiting for an instance",
    "STARTING": "pulling the image",
}


def has_ended(job: dict[str, Any]) -> bool:
    array = job.get("arrayProperties", {})
    children = array.get("statusSummary") or {}
    children_ended = children.get("SUCCEEDED", 0) + children.get("FAILED", 0)
    return job["status"] in ("SUCCEEDED", "FAILED") or children_ended == array.get("size")


def is_large_and_waiting(job: dict[str, Any]) -> bool:
    """Whether describing its children would take many requests, to learn nothing."""
    array = job.get("arrayProperties", {})
    statuses = {status for status, count in (array.get("statusSummary") or {}).items() if count}
    return array.get("size", 0) > 100 and statuses <= set(_WAITING) and not has_ended(job)


def job_state(job: dict[str, Any]) -> JobState:
    status, why = job["status"], job.get("statusReason", "")
    if status == "RUNNING":
        return JobState("running", "setting up")
    if status in _WAITING:
        return JobState("pending", _WAITING[status] + (f" ({why})" if why else ""))

    attempts = job.get("attempts") or [{}]
    container = {**attempts[-1].get("container", {}), **job.get("container", {})}
    exit_code, log = container.get("exitCode"), _log(container)
    if status == "SUCCEEDED":
        swallowed = 'its job ended without making the run; an image\'s ENTRYPOINT must `exec "$@"`'
        return JobState("failed", swallowed, None, log)
    reason = "; ".join(filter(None, (why, container.get("reason")))) or "its job failed"
    if job.get("isCancelled") or job.get("isTerminated"):
        return JobState("cancelled", reason, exit_code, log)
    if why.startswith("Host EC2"):
        return JobState("interrupted", reason, None, log)
    if "exceeded timeout" in why:
        return JobState("timed_out", reason, exit_code, log)
    return JobState("failed", reason, exit_code, log)


def _log(container: dict[str, Any]) -> dict[str, str] | None:
    if not container.get("logStreamName"):
        return None
    options = container.get("logConfiguration", {}).get("options", {})
    group = options.get("awslogs-group", "/aws/batch/job")
    return {"group": group, "stream": container["logStreamName"]}
