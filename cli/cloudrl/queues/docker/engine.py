"""The Docker engine, and its failures in plain words."""

import contextlib
import os
from collections.abc import Iterator

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.models.containers import Container

from cloudrl.errors import CloudrlError
from cloudrl.images import docker_cli

SUBMISSION_LABEL = "cloudrl.submission"


def connect() -> docker.DockerClient:
    docker_cli.require_engine()
    env = dict(os.environ)
    if "DOCKER_HOST" not in env:  # the SDK knows nothing of the CLI's current context
        env["DOCKER_HOST"] = docker_cli.run(
            "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"
        ).strip()
    with attempting("reach the engine"):
        return docker.from_env(environment=env)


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
