import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError


def test_requests_are_recorded_from_subprocesses_but_not_from_the_stack(aws, stack):
    code = f"""
import boto3
boto3.client("sts").get_caller_identity()
boto3.client("ssm").get_parameter(Name="/cloudrl/dev/config")
boto3.client("s3").list_objects_v2(Bucket="{stack.bucket}")
boto3.client("batch").describe_jobs(jobs=["a"])
"""
    stack.also_allow("sts:GetCallerIdentity", "*")
    subprocess.run([sys.executable, "-c", code], check=True)

    assert [(each.service, each.operation, each.body) for each in aws.requests()] == [
        ("sts", "GetCallerIdentity", None),
        ("ssm", "GetParameter", {"Name": "/cloudrl/dev/config"}),
        ("s3", "ListObjectsV2", None),
        ("batch", "DescribeJobs", {"jobs": ["a"]}),
    ]
    assert aws.requests("DescribeJobs") == aws.requests()[-1:]


def test_the_stack_publishes_queues_and_definitions_that_exist(aws, stack):
    stack.publish("prod")
    for name in (stack.name, "prod"):
        parameter = aws.client("ssm").get_parameter(Name=f"/cloudrl/{name}/config")["Parameter"]
        assert json.loads(parameter["Value"]) == stack.config
    batch, gpu = aws.client("batch"), stack.config["queues"]["gpu"]
    assert len(batch.describe_job_queues(jobQueues=[gpu["job_queue"]])["jobQueues"]) == 1
    found = batch.describe_job_definitions(jobDefinitionName=gpu["job_definition"])
    assert found["jobDefinitions"][0]["containerProperties"]["jobRoleArn"] == stack.job_role


@pytest.mark.parametrize(
    ("service", "operation", "method"),
    [
        ("batch", "DescribeJobQueues", "describe_job_queues"),
        ("s3", "ListBuckets", "list_buckets"),
        ("ssm", "DescribeParameters", "describe_parameters"),
        ("sts", "GetCallerIdentity", "get_caller_identity"),
    ],
)
def test_any_service_can_be_made_to_refuse(aws, service, operation, method):
    call = getattr(aws.client(service), method)
    aws.fail(operation, times=2, status=403, code="AccessDenied", message="<no>")
    for _ in range(2):
        with pytest.raises(ClientError, match=r"\(AccessDenied\).*<no>") as caught:
            call()
        assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 403
    assert call()["ResponseMetadata"]["HTTPStatusCode"] == 200


def test_a_lost_reply_leaves_the_work_done(aws, stack, jobs):
    stack.also_allow("batch:*", "*")
    jobs.client = boto3.client("batch", config=Config(retries={"total_max_attempts": 1}))
    aws.fail("SubmitJob")
    aws.lose_reply("SubmitJob")
    with pytest.raises(ClientError):
        jobs.submit(jobName="refused")
    with pytest.raises(ConnectionClosedError):
        jobs.submit(jobName="lost")
    found = jobs.client.list_jobs(jobQueue=jobs.queue, jobStatus="RUNNABLE")["jobSummaryList"]
    assert [job["jobName"] for job in found] == ["lost"]


def test_one_of_many_create_only_writes_wins(aws, stack):
    s3 = aws.client("s3")

    def claim(_):
        try:
            s3.put_object(Bucket=stack.bucket, Key="claim", Body=b"x" * 100_000, IfNoneMatch="*")
        except ClientError as error:
            return error.response["Error"]["Code"]
        return "Won"

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(claim, range(8))) == ["PreconditionFailed"] * 7 + ["Won"]


def test_a_reset_forgets_everything(aws, jobs):
    job_id = jobs.submit()
    aws.fail("ListBuckets")
    aws.reset()
    assert aws.requests() == []
    assert aws.client("s3").list_buckets()["Buckets"] == []
    assert jobs.client.describe_jobs(jobs=[job_id])["jobs"] == []
