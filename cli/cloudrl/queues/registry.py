"""Finds a queue, by an experiment's word for it or by a stored plan."""

from pathlib import Path
from typing import Any

from cloudrl.errors import Refused
from cloudrl.experiment.project import Project
from cloudrl.experiment.spec import BATCH, DOCKER, LOCAL, RAY, Experiment
from cloudrl.queues.base import Queue
from cloudrl.queues.local.queue import LocalQueue


def find_queue(experiment: Experiment, project: Project) -> tuple[Queue, str | None]:
    """The queue, and the store that its runs go to unless the user names one."""
    if experiment.queue in (LOCAL, DOCKER, RAY):
        options = {"parallel": experiment.parallel, "fail_fast": experiment.fail_fast}
        description = {"kind": experiment.queue, "name": experiment.queue, **options}
        if experiment.queue == RAY:
            from cloudrl.queues.ray.address import dashboard_url

            description["address"] = dashboard_url(experiment.ray_address)
        return open_queue(description, project.root), str(project.local_store)
    from cloudrl.queues.batch.lookup import find_batch_queue  # local runs never import boto3

    return find_batch_queue(experiment)


def open_queue(description: dict[str, Any], root: Path) -> Queue:
    if description["kind"] == LOCAL:
        return LocalQueue(description, root)
    if description["kind"] == DOCKER:
        from cloudrl.queues.docker.queue import DockerQueue

        return DockerQueue(description)
    if description["kind"] == RAY:
        from cloudrl.queues.ray.queue import RayQueue

        return RayQueue(description)
    if description["kind"] == BATCH:
        from cloudrl.queues.batch.queue import BatchQueue

        return BatchQueue(description)
    raise Refused(f"This cloudrl does not know {description['kind']} queues. Upgrade it.")
