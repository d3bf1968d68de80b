"""Talks to the Docker engine, and puts its failures into plain words."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.models.containers import Container

from cloudrl.compute.images import docker_cli
from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import Plan

SUBMISSION_LABEL = "cloudrl.submission"


@dataclass(frozen=True)
class Engine:
    """A connection to the engine. On macOS its machine is a virtual one, smaller than this."""

    client: docker.DockerClient
    info: dict[str, Any]

    @classmethod
    def connect(cls) -> "Engine":
        docker_cli.require_engine()
        env = dict(os.environ)
        if "DOCKER_HOST" not in env:  # the SDK knows nothing of the CLI's current context
            env["DOCKER_HOST"] = docker_cli.run(
                "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"
            ).strip()
        with attempting("reach the engine"):
            client = docker.from_env(environment=env)
            return cls(client, dict(client.info()))

    def pinned_cores(self) -> list[str]:
        """Lists the cores of cloudrl's running containers, once for each container."""
        pins = (each.attrs["HostConfig"]["CpusetCpus"] for each in self._find(SUBMISSION_LABEL))
        return [core for pin in pins for core in pin.split(",")]

    def end_containers(self, plan: Plan) -> None:
        """Stops a plan's containers, with their grace period, and removes them."""
        containers = self._find(f"{SUBMISSION_LABEL}={plan.id}", also_ended=True)
        for container in containers:
            signal(container, "SIGTERM")
        for container in containers:
            with attempting("end the containers left behind"):
                container.stop(timeout=math.ceil(plan.settings.grace) + 5)
            remove(container)

    def _find(self, label: str, also_ended: bool = False) -> list[Container]:
        with attempting("list its containers"):
            filters: dict[str, Any] = {"label": label}
            return self.client.containers.list(also_ended, filters=filters, ignore_removed=True)


def signal(container: Container, name: str) -> None:
    with attempting("signal a container"):
        try:
            container.kill(name)
        except APIError as error:
            if error.status_code not in (404, 409):  # it has ended already
                raise


def remove(container: Container) -> None:
    with attempting("remove a container"), contextlib.suppress(NotFound):
        container.remove(force=True, v=True)


@contextlib.contextmanager
def attempting(action: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:  # the SDK lets its HTTP library's errors through
        cause = error.explanation if isinstance(error, APIError) else error
        raise CloudrlError(f"Docker could not {action}: {cause}") from error
