import pytest

from tests.testbed.image import WORKER_IMAGE
from tests.testbed.waiting import wait_until


class Jobs:
    """Shorthand for Batch calls on the stack's `cpu` queue."""

    def __init__(self, aws, stack):
        self.client = aws.client("batch")
        self.queue = stack.config["queues"]["cpu"]["job_queue"]
        self._logs = aws.client("logs")

    def define(self, name="test", **properties):
        resources = [{"type": "VCPU", "value": "1"}, {"type": "MEMORY", "value": "256"}]
        container = {"image": WORKER_IMAGE, "resourceRequirements": resources, **properties}
        return self.client.register_job_definition(
            jobDefinitionName=name, type="container", containerProperties=container
        )["jobDefinitionArn"]

    def submit(self, script="true", *, size=None, **request):
        request = {
            "jobName": "test",
            "jobQueue": self.queue,
            "jobDefinition": request.get("jobDefinition") or self.define(),
            "containerOverrides": {"command": ["sh", "-c", script]},
            **({"arrayProperties": {"size": size}} if size else {}),
            **request,
        }
        return self.client.submit_job(**request)["jobId"]

    def describe(self, job_id):
        (job,) = self.client.describe_jobs(jobs=[job_id])["jobs"]
        return job

    def wait(self, job_id):
        wait_until(lambda: self.describe(job_id)["status"] in ("SUCCEEDED", "FAILED"))
        return self.describe(job_id)

    def output(self, job_or_attempt, group="/aws/batch/job"):
        stream = job_or_attempt["container"].get("logStreamName")
        if stream is None:
            return []
        page = self._logs.get_log_events(logGroupName=group, logStreamName=stream)
        return [event["message"] for event in page["events"]]

    def wait_for_output(self, job_id):
        return wait_until(lambda: self.output(self.describe(job_id)))


@pytest.fixture
def jobs(aws, stack):
    return Jobs(aws, stack)
