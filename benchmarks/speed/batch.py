"""Requests to AWS, counted by the test bed's server.

The server is on loopback, so the times leave out the network. Submitting 1,000 runs takes 1.4 s
(median of 9), and 29 requests if no prices are cached. A job at a time takes 7.7 s (median of 3, in
process). Starting Python and boto3 sets the limit, so 5 runs take about as long as 1,000. `status`
of 10,000 runs that wait takes 10 requests.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.speed.measuring import median, new_folder, once, timed
from tests.testbed.aws import serve
from tests.testbed.stack import Stack


@contextmanager
def account():
    with serve() as aws:
        os.environ["AWS_ENDPOINT_URL"] = aws.endpoint
        stack = Stack(aws)
        ecr = aws.client("ecr", recorded=False)
        ecr.create_repository(repositoryName="cloudrl-dev")
        manifest = {
            "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
            "layers": [],
        }
        ecr.put_image(
            repositoryName="cloudrl-dev", imageManifest=json.dumps(manifest), imageTag="v1"
        )
        aws.give_hosts("cpu", "c6i", "m6i")
        aws.set_market(spot={"c6i.large": [0.03], "m6i.large": [0.04]})
        yield aws, stack


def _counted(aws, *command, cwd):
    before = len(aws.requests())
    cost = once("cloudrl", *command, cwd=cwd)
    return cost.seconds, len(aws.requests()) - before


def submit(aws, stack, count, project):
    flags = ("--queue", "cpu", "--seeds", str(count), "--image", f"{stack.config['repository']}:v1")
    return _counted(aws, "submit", *flags, "--", "true", cwd=project)


def _job_by_job():
    """Its seconds, on a server of its own so that no earlier jobs slow it."""
    with account() as (aws, stack):
        batch = aws.client("batch", recorded=False)
        queue = stack.config["queues"]["cpu"]["job_queue"]
        container = {"image": "image", "vcpus": 1, "memory": 2000, "command": ["true"]}

        def loop():
            for number in range(1000):
                definition = batch.register_job_definition(
                    jobDefinitionName=f"loop{number}",
                    type="container",
                    containerProperties=container,
                )["jobDefinitionArn"]
                batch.submit_job(jobName="loop", jobQueue=queue, jobDefinition=definition)
                batch.deregister_job_definition(jobDefinition=definition)

        return timed(loop)


def submitting(scratch):
    loop = median(_job_by_job)
    with account() as (aws, stack):
        seconds, requests = submit(aws, stack, 1000, new_folder(scratch))
        yield f"Submitting 1,000 runs with no prices cached: {requests} requests, {seconds:.2f} s"
        for count in (5, 1000, 10_000):
            seconds, requests = median(
                lambda count=count: submit(aws, stack, count, new_folder(scratch)), 9
            )
            yield f"Submitting {count:,} runs to Batch: {requests} requests, {seconds:.2f} s"
            if count == 1000:
                yield f"  {loop / seconds:.1f}x faster than a job at a time ({loop:.1f} s)"


def status(scratch):
    with account() as (aws, stack):
        project = new_folder(scratch)
        submit(aws, stack, 10_000, project)
        _, requests = _counted(aws, "status", cwd=project)
        yield f"status of 10,000 waiting runs in S3: {requests} requests"

        s3 = aws.client("s3", recorded=False)
        keys = [item["Key"] for item in s3.list_objects_v2(Bucket=stack.bucket)["Contents"]]
        plan_key = next(key for key in keys if key.endswith("plan.json"))
        plan = json.load(s3.get_object(Bucket=stack.bucket, Key=plan_key)["Body"])

        def finish(run):
            for mark in ("running", "succeeded"):
                key = f"{plan_key.partition('/submissions')[0]}/state/{run['id']}.1.{mark}"
                s3.put_object(Bucket=stack.bucket, Key=key, Body=json.dumps({"state": mark}))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(finish, plan["runs"]))
        yield f"  once they have succeeded: {_counted(aws, 'status', cwd=project)[1]} requests"
