import pytest

from cloudrl.compute.queues.batch.states import job_state

LIMIT = "Canceled by JobStateTimeLimit action due to reason: "


@pytest.mark.parametrize(
    ("status_reason", "container_reason", "state", "words"),
    [
        ("Host EC2 (instance i-1) terminated.", None, "interrupted", "spot instance is reclaimed"),
        ("Job attempt duration exceeded timeout", None, "timed_out", "Batch's own timeout"),
        ("Exited", "OutOfMemoryError: Container killed due to", "failed", "raise --memory"),
        (
            "Task failed",
            "CannotPullContainerError: write: no space left on device",
            "failed",
            "disk",
        ),
        ("Task failed", "CannotPullContainerError: no matching manifest", "failed", "architecture"),
        ("Task failed", "CannotStartContainerError: exec format error", "failed", "architecture"),
        ("Task failed", "CannotPullContainerError: denied", "failed", "could not be pulled"),
        (f"{LIMIT}MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT", None, "interrupted", "hosts start"),
        (f"{LIMIT}MISCONFIGURATION:COMPUTE_ENVIRONMENT_MAX_RESOURCE", None, "failed", "no host of"),
        (
            f"{LIMIT}MISCONFIGURATION:EC2_INSTANCE_CONFIGURATION_UNSUPPORTED",
            None,
            "failed",
            "zones",
        ),
        (f"{LIMIT}CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY", None, "interrupted", "no spot or"),
        ("Fetching secret data from SSM Parameter Store in us-east-1: ", None, "failed", "secret"),
    ],
)
def test_an_ended_job_is_explained_and_aws_quoted(status_reason, container_reason, state, words):
    job = {"status": "FAILED", "statusReason": status_reason, "isCancelled": LIMIT in status_reason}

    told = job_state(job | {"container": {"reason": container_reason}})

    plain_words, _, quoted = told.reason.partition(" (")
    assert (told.state, words in plain_words, status_reason in quoted) == (state, True, True)


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("UNDETERMINED - Batch job is blocked, root cause is undetermined.", "no spot capacity"),
        ("ACTION_REQUIRED - CE(s) associated with the job queue are invalid.", "cloudrl doctor"),
        ("MISCONFIGURATION:EC2_INSTANCE_CONFIGURATION_UNSUPPORTED - Your compute", "its zones"),
    ],
)
def test_a_blocked_array_explains_its_children(reason, words):
    told = job_state({"status": "RUNNABLE"}, parent={"statusReason": reason})

    assert (told.state, words in told.reason, reason in told.reason) == ("pending", True, True)
