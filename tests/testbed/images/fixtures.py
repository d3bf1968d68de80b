"""The fixtures that tests of image builds use."""

import pytest

from tests.testbed.engine import connect
from tests.testbed.image import machine_ca_bundle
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


@pytest.fixture
def native_base_image(buildx, worker_image, docker_host, tmp_path_factory):
    """Like `base_image`, but in the engine and for its architecture alone, which is far quicker."""
    context, name = tmp_path_factory.mktemp("base"), "cloudrl-test-base:latest"
    (context / "ca.pem").write_bytes(machine_ca_bundle())
    (context / "Dockerfile").write_text(f"FROM {worker_image}\n{base.SETTINGS}")
    with connect(docker_host) as client:
        client.images.build(path=str(context), tag=name, rm=True)
    return name


@pytest.fixture(scope="session")
def base_image(docker_host, tmp_path_factory):
    """The name of an image like python:slim, for amd64 and arm64. Only the native one has apt.

    Builds on it need `--network host`.
    """
    environment = buildx_environment(docker_host, tmp_path_factory.mktemp("docker"))
    with serve(base.base_storage(environment)) as registry:
        yield f"{registry.host}/{base.NAME}"
