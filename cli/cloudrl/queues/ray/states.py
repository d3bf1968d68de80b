"""What the end of a Ray job means for the runs that it left unfinished."""

from typing import Any

from cloudrl.model.records import JobState

FORGOTTEN = JobState("interrupted", "the cluster does not know its job; it may have been restarted")
_OUR_WORDS = "cloudrl: "


def after_the_end(job: dict[str, Any]) -> JobState | None:
    """None while the job lives."""
    if job["status"] in ("PENDING", "RUNNING"):
        return None
    if job["status"] == "STOPPED":
        return JobState("cancelled", "its job was stopped in Ray")
    lines = (job.get("message") or "").strip().splitlines() or ["no reason given"]
    if (job.get("driver_exit_code") or 0) not in range(1, 128):  # it did not end by itself
        return JobState("interrupted", f"its Ray job was lost: {lines[0]}")
    ours = [line.removeprefix(_OUR_WORDS) for line in lines if line.startswith(_OUR_WORDS)]
    if ours:
        return JobState("failed", ours[-1])
    return JobState("failed", "its Ray job failed", log={"stream": job["submission_id"]})
