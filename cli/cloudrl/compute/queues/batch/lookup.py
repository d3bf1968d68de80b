"""Finds the Batch job queue that a user's name for a queue stands for."""

from typing import Any

from cloudrl.compute.aws.stack import StackConfig, find_stack
from cloudrl.compute.queues.registry import CATCH_ALL, kinds
from cloudrl.core import aws
from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.spec.experiment import Experiment


def look_up(
    experiment: Experiment, region: aws.RegionChoice
) -> tuple[dict[str, Any], StackConfig | None]:
    """Describes the queue, and gives the stack's settings if there is a stack."""
    name = experiment.queue
    try:
        stack, config = find_stack(experiment.stack, region) or (None, None)
    except aws.AwsNotSetUp as error:
        hint = did_you_mean(name, _other_queues())
        raise aws.AwsNotSetUp(f"The queue '{name}' would be on AWS Batch. {error}{hint}") from error
    except aws.AwsError as error:
        # Someone who brings a queue, a store and an image needs no right to read parameters.
        self_sufficient = experiment.store and experiment.image and not experiment.stack
        if not (error.code == "AccessDeniedException" and self_sufficient):
            raise
        stack = config = None

    known = config.queues if config else {}
    description: dict[str, Any] = {"stack": stack, "prefix": config.prefix if config else "cloudrl"}
    if config and name in known:
        description |= {
            "job_queue": known[name].job_queue,
            "base": known[name].job_definition,
            "architecture": known[name].architecture,
            "repository": config.repository,
            "image_is_bare": config.image_is_bare,
        }
    else:
        roles_from = next((queue.job_definition for queue in known.values()), None)
        description |= {"job_queue": _account_queue(name, config, region), "roles_from": roles_from}
    return description, config


def _other_queues() -> list[str]:
    return [kind for kind in kinds() if kind != CATCH_ALL]


def _account_queue(name: str, config: StackConfig | None, region: aws.RegionChoice) -> str:
    """Returns the ARN of a job queue that the account has outside the stack."""
    batch = aws.client("batch", region.name)
    with aws.attempting("list the Batch queues"):
        pages = batch.get_paginator("describe_job_queues").paginate()
        arns = {q["jobQueueName"]: q["jobQueueArn"] for page in pages for q in page["jobQueues"]}
    if name in arns or name in arns.values():
        return str(arns.get(name, name))
    of_stack = config.queues if config else {}
    taken = {queue.job_queue for queue in of_stack.values()}
    foreign = (other for other, arn in arns.items() if arn not in taken)
    names = [*_other_queues(), *of_stack, *foreign]
    raise Refused(
        f"There is no queue '{name}' in {region.name}.{did_you_mean(name, names)} "
        f"The queues are: {', '.join(names)}." + ("" if config else f" {region.no_stack()}")
    )
