"""Finds the kinds of queue: cloudrl's own, and those that other packages add by an entry point."""

import logging
import pkgutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, cast

from pydantic import create_model

from cloudrl.compute.queues.base import Queue
from cloudrl.core.aws import RegionChoice
from cloudrl.core.errors import Refused
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.keys import Section

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "cloudrl.queues"
_BUILT_IN = {
    "local": "cloudrl.compute.queues.local.queue:LocalQueue",
    "docker": "cloudrl.compute.queues.docker.queue:DockerQueue",
    "ray": "cloudrl.compute.queues.ray.queue:RayQueue",
    "slurm": "cloudrl.compute.queues.slurm.queue:SlurmQueue",
    "batch": "cloudrl.compute.queues.batch.queue:BatchQueue",
}
CATCH_ALL = "batch"  # the kind of any queue whose name is no kind's


@cache
def kinds() -> dict[str, type[Queue]]:
    """Loads every kind of queue, and leaves out another package's broken one with a warning."""
    from importlib.metadata import entry_points  # slow, and reading a store seldom needs it

    found = {kind: pkgutil.resolve_name(path) for kind, path in _BUILT_IN.items()}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            queue = entry.load()
            if not issubclass(queue, Queue) or entry.name in found:
                raise TypeError("it must be a Queue, with a name of its own")
            if taken := queue.Options.model_fields.keys() & Experiment.model_fields:
                raise TypeError(f"the key '{min(taken)}' is cloudrl's own")
            found[entry.name] = queue
        except Exception as error:  # noqa: BLE001 (it must not stop those who use another queue)
            log.warning("The queue '%s' (%s) is left out: %s.", entry.name, entry.value, error)
    return found


@cache
def full_spec() -> type[Experiment]:
    """Builds the spec that has every queue's own keys, since one file may serve several."""
    sections = dict.fromkeys(queue.Options for queue in kinds().values())
    bases: Any = (*(section for section in sections if section is not Section), Experiment)
    return cast(type[Experiment], create_model("Experiment", __base__=bases))


def queue_class(name: str) -> type[Queue]:
    """Finds the kind of the queue that a user calls `name`, without opening it."""
    return kinds().get(name) or kinds()[CATCH_ALL]


def implied_queue(flags: Mapping[str, Any]) -> str | None:
    """Names the queue that a flag such as --ray-address stands for."""
    for kind, queue in kinds().items():
        if any(map(flags.get, queue.Options.keys_with(lambda key: key.selects_queue))):
            return kind
    return None


def find_queue(experiment: Experiment, root: Path, region: RegionChoice) -> Queue:
    """Opens the queue that an experiment names."""
    description = {
        "kind": experiment.queue if experiment.queue in kinds() else CATCH_ALL,
        "name": experiment.queue,
        **experiment.model_dump(include={"parallel", "fail_fast"}),
    }
    return queue_class(experiment.queue).find(description, experiment, root, region)


def open_queue(description: dict[str, Any], root: Path) -> Queue:
    """Opens the queue that a stored plan describes."""
    return kind_of(description)(description, root)


def kind_of(description: dict[str, Any]) -> type[Queue]:
    """Finds the kind of the queue that a stored plan describes, and loads no other."""
    kind = description["kind"]
    queue: type[Queue] | None = (
        pkgutil.resolve_name(_BUILT_IN[kind]) if kind in _BUILT_IN else kinds().get(kind)
    )
    if queue is None:
        raise Refused(
            f"This cloudrl does not know {kind} queues. "
            "Upgrade it, or install the package that adds them."
        )
    return queue
