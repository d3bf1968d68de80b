import json
import resource
import shlex
from importlib.metadata import version

import pytest

from tests.testbed.engine import connect
from tests.testbed.waiting import wait_until

pytestmark = pytest.mark.usefixtures("worker_image")

POLITE = "trap 'echo term; exit 0' TERM; echo ready; sleep 600 & wait"
STUBBORN = "trap 'echo term' TERM; echo ready; while true; do sleep 0.1; done"
RETRY_LOST_HOSTS = {
    "attempts": 3,
    "evaluateOnExit": [
        {"onStatusReason": "Host EC2*", "action": "RETRY"},
        {"onReason": "CannotPull*", "action": "RETRY"},
        {"onReason": "*", "action": "EXIT"},
    ],
}


def python(code):
    return shlex.join(["exec", "python", "-c", code])


def test_a_plain_job_gets_batchs_variables_and_its_own(jobs):
    definition = jobs.define(environment=[{"name": name, "value": "base"} for name in "AB"])
    overrides = {"command": ["env"], "environment": [{"name": "B", "value": "é $x"}]}
    job = jobs.wait(jobs.submit(jobDefinition=definition, containerOverrides=overrides))

    variables = dict(line.split("=", 1) for line in jobs.output(job))
    assert {name: value for name, value in variables.items() if name.startswith("AWS_BATCH")} == {
        "AWS_BATCH_JOB_ID": job["jobId"],
        "AWS_BATCH_JOB_ATTEMPT": "1",
        "AWS_BATCH_JQ_NAME": "cloudrl-dev-cpu",
        "AWS_BATCH_CE_NAME": "cloudrl-dev-cpu-hosts",
    }
    assert (variables["A"], variables["B"]) == ("base", "é $x")
    assert (job["status"], job["container"]["exitCode"]) == ("SUCCEEDED", 0)
    assert job["createdAt"] <= job["startedAt"] <= job["stoppedAt"]


def test_the_image_trains_and_reaches_the_server_without_cloudrl(aws, stack, jobs):
    code = f"""
import importlib.util, json, os, boto3, gymnasium, numpy, pip
gymnasium.make("CartPole-v1").reset()
versions = [module.__version__ for module in (boto3, gymnasium, numpy)]
facts = [os.getcwd(), importlib.util.find_spec("cloudrl"), versions]
boto3.client("s3").put_object(Bucket="{stack.bucket}", Key="p/e/runs/facts", Body=json.dumps(facts))
"""
    definition = stack.config["queues"]["gpu"]["job_definition"] + ":1"
    job = jobs.wait(jobs.submit(python(code), jobDefinition=definition))

    assert job["status"] == "SUCCEEDED", jobs.output(job, stack.log_group)
    facts = json.load(
        aws.client("s3").get_object(Bucket=stack.bucket, Key="p/e/runs/facts")["Body"]
    )
    assert facts == ["/app", None, [version(name) for name in ("boto3", "gymnasium", "numpy")]]
    assert [request.path for request in aws.requests("PutObject")] == [
        f"/{stack.bucket}/p/e/runs/facts"
    ]
    assert {"type": "GPU", "value": "1"} in job["container"]["resourceRequirements"]


def test_one_failed_child_fails_the_parent_but_not_its_siblings(jobs):
    script = "echo $AWS_BATCH_JOB_ID; exit $((AWS_BATCH_JOB_ARRAY_INDEX == 1 ? 7 : 0))"
    parent = jobs.wait(jobs.submit(script, size=4))

    children = [jobs.describe(f"{parent['jobId']}:{index}") for index in range(4)]
    assert [child["container"]["exitCode"] for child in children] == [0, 7, 0, 0]
    assert [jobs.output(child) for child in children] == [[child["jobId"]] for child in children]
    assert children[1]["statusReason"] == "Essential container in task exited"
    summary = parent["arrayProperties"]["statusSummary"]
    assert (parent["status"], summary["SUCCEEDED"], summary["FAILED"]) == ("FAILED", 3, 1)


def test_held_jobs_start_on_release(aws, jobs):
    aws.hold()
    parent = jobs.submit(size=2)
    assert jobs.describe(f"{parent}:0")["status"] == "RUNNABLE"
    aws.release()
    assert jobs.wait(parent)["status"] == "SUCCEEDED"


def test_three_run_at_once_and_terminating_the_parent_reaches_all(jobs):
    parent = jobs.submit(POLITE, size=5, retryStrategy={"attempts": 3})
    for index in range(3):
        jobs.wait_for_output(f"{parent}:{index}")
    job = jobs.describe(parent)
    summary = job["arrayProperties"]["statusSummary"]
    assert (job["status"], summary["RUNNING"], summary["RUNNABLE"]) == ("PENDING", 3, 2)

    jobs.client.terminate_job(jobId=parent, reason="enough")

    assert jobs.wait(parent)["status"] == "FAILED"
    children = [jobs.describe(f"{parent}:{index}") for index in range(5)]
    assert {(child["status"], child["statusReason"]) for child in children} == {
        ("FAILED", "enough")
    }
    assert [jobs.output(child) for child in children] == [["ready", "term"]] * 3 + [[]] * 2
    assert [len(child["attempts"]) for child in children] == [1, 1, 1, 0, 0]


def test_cancelling_leaves_a_started_job_alone(jobs):
    job_id = jobs.submit("echo ready; sleep 1")
    jobs.wait_for_output(job_id)
    jobs.client.cancel_job(jobId=job_id, reason="too late")
    assert jobs.wait(job_id)["status"] == "SUCCEEDED"


def test_a_timeout_sends_sigterm_then_sigkill_and_is_not_retried(aws, jobs):
    aws.configure(speed=30)
    limits = {"timeout": {"attemptDurationSeconds": 60}, "retryStrategy": {"attempts": 2}}
    job = jobs.wait(jobs.submit(STUBBORN, **limits))

    assert job["statusReason"] == "Job attempt duration exceeded timeout"
    assert (job["container"]["exitCode"], len(job["attempts"])) == (137, 1)
    assert jobs.output(job) == ["ready", "term"]
    assert job["stoppedAt"] - job["startedAt"] >= 3000


@pytest.mark.parametrize(("sigterm", "output"), [(False, ["ready"]), (True, ["ready", "term"])])
def test_a_reclaimed_job_is_retried_but_a_failed_command_is_not(aws, jobs, sigterm, output):
    script = f"[ $AWS_BATCH_JOB_ATTEMPT = 2 ] && exit 5; {POLITE}"
    job_id = jobs.submit(script, retryStrategy=RETRY_LOST_HOSTS)
    jobs.wait_for_output(job_id)

    aws.reclaim(job_id, sigterm=sigterm)

    first, second = jobs.wait(job_id)["attempts"]
    assert first["statusReason"].startswith("Host EC2 (instance i-")
    assert ("exitCode" in first["container"]) == sigterm
    assert jobs.output(first) == output
    assert (second["container"]["exitCode"], jobs.output(second)) == (5, [])


@pytest.mark.parametrize(
    ("properties", "reason", "attempts"),
    [
        ({"image": "absent:1"}, "CannotPullContainerError", 3),
        ({"command": ["absent"]}, "CannotStartContainerError", 1),
        (
            {"logConfiguration": {"logDriver": "awslogs", "options": {"awslogs-group": "absent"}}},
            "CannotStartContainerError",
            1,
        ),
    ],
)
def test_a_job_that_cannot_start(jobs, properties, reason, attempts):
    request = {"containerOverrides": {}, "retryStrategy": RETRY_LOST_HOSTS}
    job = jobs.wait(jobs.submit(jobDefinition=jobs.define(**properties), **request))

    assert (job["statusReason"], len(job["attempts"])) == ("Task failed to start", attempts)
    assert job["container"]["reason"].startswith(reason)
    assert job["container"].keys().isdisjoint({"exitCode", "logStreamName"})


def test_a_secret_that_cannot_be_read_is_the_jobs_reason(jobs):
    secrets = [{"name": "KEY", "valueFrom": "/absent"}]
    definition = jobs.define(secrets=secrets, executionRoleArn="role")
    job = jobs.wait(jobs.submit(jobDefinition=definition, containerOverrides={}))
    assert job["statusReason"].startswith(
        "Fetching secret data from SSM Parameter Store in us-east"
    )
    assert job["container"].keys().isdisjoint({"exitCode", "logStreamName"})


def test_the_definition_counts_towards_the_length_of_overrides(jobs):
    definition = jobs.define(environment=[{"name": "A", "value": "a" * 5000}])
    job = jobs.wait(jobs.submit("b" * 5000, jobDefinition=definition))
    assert job["statusReason"] == "Container Overrides length must be at most 8192"


def test_the_memory_limit_kills(jobs):
    job = jobs.wait(jobs.submit(python("b'x' * 2**29")))
    assert job["container"]["exitCode"] == 137
    assert job["container"]["reason"].startswith("OutOfMemoryError")


def test_linux_settings_reach_the_container(jobs):
    definition = jobs.define(
        linuxParameters={"sharedMemorySize": 100, "initProcessEnabled": True},
        ulimits=[{"name": "nofile", "softLimit": 2000, "hardLimit": 1_000_000}],
    )
    script = "df -m --output=size /dev/shm | tail -1; cat /proc/1/comm; ulimit -Sn; ulimit -Hn"
    job = jobs.wait(jobs.submit(script, jobDefinition=definition))

    hard = min(1_000_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    assert [line.strip() for line in jobs.output(job)] == ["100", "docker-init", "2000", str(hard)]


def test_secrets_come_from_ssm_and_are_not_described(aws, stack, jobs):
    ssm = aws.client("ssm")
    ssm.put_parameter(Name="/keys/a", Value="hunter2", Type="SecureString")
    arn = ssm.get_parameter(Name="/keys/a")["Parameter"]["ARN"]
    secrets = [{"name": "BY_NAME", "valueFrom": "/keys/a"}, {"name": "BY_ARN", "valueFrom": arn}]
    definition = jobs.define(secrets=secrets, executionRoleArn=stack.execution_role)
    job = jobs.wait(jobs.submit("echo $BY_NAME $BY_ARN", jobDefinition=definition))

    assert jobs.output(job) == ["hunter2 hunter2"]
    assert "hunter2" not in str(job)


def test_output_goes_to_the_definitions_log_group(stack, jobs):
    definition = stack.config["queues"]["cpu"]["job_definition"] + ":1"
    job = jobs.wait(jobs.submit("seq 2000 >&2; printf last >&2", jobDefinition=definition))
    assert jobs.output(job, stack.log_group) == [*map(str, range(1, 2001)), "last"]


def test_a_reset_removes_running_containers(aws, jobs, docker_host):
    job_id = jobs.submit(STUBBORN)
    jobs.wait_for_output(job_id)
    with connect(docker_host) as engine:

        def containers():
            found = engine.containers.list(all=True, ignore_removed=True)
            return [each for each in found if job_id in str(each.attrs["Config"]["Env"])]

        assert len(containers()) == 1
        assert aws.reset() == []
        assert containers() == []


def test_forgetting_a_running_job_frees_its_slot(aws, jobs):
    aws.configure(slots=1)
    first, second = jobs.submit(STUBBORN), jobs.submit()
    wait_until(lambda: jobs.describe(first)["status"] == "RUNNING")
    assert jobs.describe(second)["status"] == "RUNNABLE"
    aws.forget(first)
    assert jobs.wait(second)["status"] == "SUCCEEDED"
