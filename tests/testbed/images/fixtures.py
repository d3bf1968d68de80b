"""The fixtures that tests of image builds use."""

import pytest

from tests.testbed.images import base
from tests.testbed.images.builder import buildx_environment
from tests.testbed.images.registry import serve


@pytest.fixture
def buildx(docker_host, tmp_path_factory, monkeypatch):
    """`docker buildx` works in subprocesses, for amd64 and arm64."""
    for name, value in buildx_environment(docker_host, tmp_path_factory.mktemp("docker")).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def registry(tmp_path_factory):
    """An empty registry, with its `host` and a count of its `writes()`."""
    with serve(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="session")
def base_image(docker_host, tmp_path_factory):
    """The name of an image like python:slim, for amd64 and arm64. Only the native one has apt.

    Builds on it need `--network host`.
    """
    environment = buildx_environment(docker_host, tmp_path_factory.mktemp("docker"))
    with serve(base.base_storage(environment)) as registry:
        yield f"{registry.host}/{base.NAME}"
