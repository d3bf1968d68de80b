"""Handles what Pulumi does not know of: a stack's jobs, their leftovers and its hosts' image."""

from typing import Any

from cloudrl.compute.aws import parameters
from cloudrl.core import aws
from cloudrl_infra.names import STACK_TAG, Names

_LIVE = ("RUNNING", "RUNNABLE", "PENDING", "STARTING", "SUBMITTED")


def busy_queues(names: Names) -> set[str]:
    """Names the stack's job queues that hold a job that has not ended."""
    batch = aws.client("batch", names.region)
    with aws.attempting("look for live jobs"):
        return {
            queue["jobQueueName"]
            for queue in _queues(batch, names)
            if any(
                batch.list_jobs(jobQueue=queue["jobQueueArn"], jobStatus=status)["jobSummaryList"]
                for status in _LIVE
            )
        }


def update_host_images(names: Names) -> None:
    """Asks Batch for its latest host image, which the provider has no way to do."""
    batch = aws.client("batch", names.region)
    with aws.attempting("update the hosts' image"):
        orders = (queue["computeEnvironmentOrder"] for queue in _queues(batch, names))
        arns = sorted({entry["computeEnvironment"] for order in orders for entry in order})
        for arn in arns:
            reply = batch.describe_compute_environments(computeEnvironments=[arn])
            batch.update_compute_environment(
                computeEnvironment=arn,
                computeResources={"updateToLatestImageVersion": True},
                updatePolicy=reply["computeEnvironments"][0]["updatePolicy"],
            )


def remove_leftovers(names: Names) -> None:
    """Deletes the secrets and the transient job definitions of the stack's submissions."""
    batch, action = aws.client("batch", names.region), "delete the stack's secrets"
    secrets = parameters.names_under(f"/cloudrl/{names.stack}/secrets/", names.region, action)
    parameters.delete(secrets, names.region, action)
    with aws.attempting("deregister the stack's transient job definitions"):
        pages = batch.get_paginator("describe_job_definitions").paginate(status="ACTIVE")
        for definition in list(pages.search("jobDefinitions")):
            if definition["jobDefinitionName"].startswith(f"{names.prefix}_"):
                batch.deregister_job_definition(jobDefinition=definition["jobDefinitionArn"])


def _queues(batch: Any, names: Names) -> list[dict[str, Any]]:
    queues = batch.get_paginator("describe_job_queues").paginate().search("jobQueues")
    return [queue for queue in queues if queue.get("tags", {}).get(STACK_TAG) == names.stack]
