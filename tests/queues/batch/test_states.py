import pytest

from cloudrl.queues.batch.states import job_state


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
        ("MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT", None, "failed", "no host of the queue"),
    ],
)
def test_an_ended_job_is_explained_and_aws_quoted(status_reason, container_reason, state, words):
    job = {"status": "FAILED", "statusReason": status_reason}

    told = job_state(job | {"container": {"reason": container_reason}})

    plain_words, _, quoted = told.reason.partition(" (")
    assert (told.state, words in plain_words, status_reason in quoted) == (state, True, True)
