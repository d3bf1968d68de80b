import pytest

from tests.testbed.waiting import wait_until


class Batch:
    """What the test server's Batch has been asked, and what it holds."""

    def __init__(self, aws, stack):
        self._aws = aws
        self._stack = stack
        self.client = aws.client("batch", recorded=False)

    def sent(self, operation):
        return [request.body for request in self._aws.requests(operation)]

    def transient_definitions(self):
        active = self.client.describe_job_definitions(status="ACTIVE")["jobDefinitions"]
        bases = {queue["job_definition"] for queue in self._stack.config["queues"].values()}
        return [each for each in active if each["jobDefinitionName"] not in bases]

    def job_ids(self, queue="cpu"):
        arn = self._stack.config["queues"][queue]["job_queue"]
        everything = [{"name": "JOB_NAME", "values": ["train*"]}]
        jobs = self.client.list_jobs(jobQueue=arn, filters=everything)["jobSummaryList"]
        return [job["jobId"] for job in jobs]

    def job(self, job_id):
        return self.client.describe_jobs(jobs=[job_id])["jobs"][0]

    def wait_until_ended(self, job_id):
        wait_until(lambda: self.job(job_id)["status"] in ("SUCCEEDED", "FAILED"))

    def stored(self, run):
        """The objects under a run's `path`, as any S3 tool would see them."""
        bucket, _, prefix = run["path"].removeprefix("s3://").partition("/")
        s3 = self._aws.client("s3", recorded=False)
        listed = s3.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/").get("Contents", [])
        return {
            item["Key"][len(prefix) + 1 :]: s3.get_object(Bucket=bucket, Key=item["Key"])[
                "Body"
            ].read()
            for item in listed
        }


@pytest.fixture
def batch(aws, stack):
    return Batch(aws, stack)
