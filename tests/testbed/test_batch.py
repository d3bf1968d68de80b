import pytest
from botocore.exceptions import ClientError


def listed(jobs, **request):
    pages = jobs.client.get_paginator("list_jobs").paginate(**request)
    return [job["jobId"] for page in pages for job in page["jobSummaryList"]]


def test_jobs_wait_when_there_is_no_image(aws, jobs):
    job = jobs.describe(jobs.submit())
    assert (job["status"], job["attempts"]) == ("RUNNABLE", [])
    assert "arrayProperties" not in job
    with pytest.raises(RuntimeError, match="worker_image"):
        aws.release()
    with pytest.raises(RuntimeError, match="has no host"):
        aws.reclaim(job["jobId"])


def test_the_largest_array_is_described_listed_and_terminated(jobs):
    parent = jobs.submit(size=10_000)

    assert jobs.describe(parent)["status"] == "PENDING"
    assert jobs.describe(parent)["arrayProperties"]["statusSummary"]["RUNNABLE"] == 10_000
    assert jobs.describe(f"{parent}:9999")["arrayProperties"] == {"index": 9999}
    page = jobs.client.list_jobs(arrayJobId=parent, jobStatus="RUNNABLE")
    assert (len(page["jobSummaryList"]), "nextToken" in page) == (1000, True)
    children = listed(jobs, arrayJobId=parent, jobStatus="RUNNABLE")
    assert children == [f"{parent}:{index}" for index in range(10_000)]

    jobs.client.terminate_job(jobId=parent, reason="enough")
    job = jobs.describe(parent)
    assert (job["status"], job["statusReason"]) == ("FAILED", "enough")
    assert job["arrayProperties"]["statusSummary"]["FAILED"] == 10_000


def test_cancelling_one_child_leaves_the_rest(jobs):
    parent = jobs.submit(size=2)
    jobs.client.cancel_job(jobId=f"{parent}:1", reason="not this one")
    statuses = [jobs.describe(parent + suffix)["status"] for suffix in ("", ":0", ":1")]
    assert statuses == ["PENDING", "RUNNABLE", "FAILED"]


def test_unknown_and_forgotten_jobs_are_left_out(aws, jobs):
    kept, forgotten = jobs.submit(), jobs.submit(size=2)
    aws.forget(forgotten)
    found = jobs.client.describe_jobs(jobs=["unknown", kept, forgotten, f"{forgotten}:0"])["jobs"]
    assert [job["jobId"] for job in found] == [kept]


def test_a_queue_lists_running_jobs_by_default_and_never_children(stack, jobs):
    plain, parent = jobs.submit(), jobs.submit(size=2)
    jobs.submit(jobQueue=stack.config["queues"]["gpu"]["job_queue"])
    assert listed(jobs, jobQueue=jobs.queue) == []
    assert listed(jobs, jobQueue=jobs.queue, jobStatus="RUNNABLE") == [plain]
    assert listed(jobs, jobQueue="cloudrl-dev-cpu", jobStatus="PENDING") == [parent]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("JOB_NAME", "PPO", ["ppo"]),
        ("JOB_NAME", "ppo*", ["ppo-2", "ppo"]),
        ("JOB_NAME", "pp", []),
        ("JOB_DEFINITION", "for-dqn", ["dqn"]),
        ("AFTER_CREATED_AT", "0", ["dqn", "ppo-2", "ppo"]),
        ("BEFORE_CREATED_AT", "0", []),
    ],
)
def test_filters_ignore_status(jobs, name, value, expected):
    ids = {
        job_name: jobs.submit(jobName=job_name, jobDefinition=jobs.define(f"for-{job_name}"))
        for job_name in ("ppo", "ppo-2", "dqn")
    }
    filters = [{"name": name, "values": [value]}]
    found = listed(jobs, jobQueue=jobs.queue, filters=filters, maxResults=1)
    assert found == [ids[job_name] for job_name in expected]


def test_definitions_are_found_by_name_revision_and_arn(jobs):
    first, second = jobs.define("train"), jobs.define("train")
    jobs.client.deregister_job_definition(jobDefinition="train:2")

    def found(**request):
        definitions = jobs.client.describe_job_definitions(**request)["jobDefinitions"]
        return {definition["jobDefinitionArn"] for definition in definitions}

    assert found(jobDefinitionName="train") == {first, second}
    assert found(jobDefinitionName="train", status="ACTIVE") == {first}
    assert found(jobDefinitions=["train:1", "train:3"]) == {first}
    assert found(jobDefinitions=[second], status="INACTIVE") == {second}


def test_a_submission_to_something_unusable_is_refused(jobs):
    definition = jobs.define()
    jobs.client.deregister_job_definition(jobDefinition=definition)
    with pytest.raises(jobs.client.exceptions.ClientException, match="ACTIVE"):
        jobs.submit(jobDefinition=definition)
    with pytest.raises(ClientError, match="does not exist"):
        jobs.submit(jobQueue="absent")
    jobs.client.update_job_queue(jobQueue=jobs.queue, state="DISABLED")
    with pytest.raises(ClientError, match="ENABLED"):
        jobs.submit()


def test_a_broken_rule_is_refused_only_where_aws_refuses(aws, jobs):
    definition = jobs.define("train")
    with pytest.raises(ClientError, match="name:revision"):
        jobs.client.deregister_job_definition(jobDefinition="train")
    assert jobs.describe(jobs.submit(jobDefinition="train"))["jobDefinition"] == definition
    operations = [problem.partition(":")[0] for problem in aws.take_problems()]
    assert operations == ["DeregisterJobDefinition", "SubmitJob"]
