"""A Docker engine for the tests."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

import docker
import pytest

from tests.testbed import cache
from tests.testbed.waiting import wait_until


def engine():
    """A context that gives the address of an engine, a private one where that is possible."""
    # Started without a bridge, an engine deletes the bridge of the machine's own.
    if (
        os.geteuid() == 0
        and shutil.which("dockerd")
        and not Path("/sys/class/net/docker0").exists()
    ):
        return _private_engine()
    host = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not _answers(host):
        pytest.skip("No Docker engine answers: start one, or run .ci/install-tools as root")
    return nullcontext(host)


def connect(host):
    return closing(docker.DockerClient(base_url=host))


@contextmanager
def _private_engine():
    with ExitStack() as cleanup:
        # Images stay in `data` for the next run. Sockets need a shorter path than it may have.
        data, lock = cache.borrow("docker", cleanup)
        runtime = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dockerd-")))
        host, log = f"unix://{runtime}/sock", data.with_suffix(".log")
        process = subprocess.Popen(
            _command(host, data, runtime),
            stdin=subprocess.DEVNULL,
            stdout=cleanup.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            pass_fds=[lock.fileno()],  # `data` is in use for as long as the engine lives
            start_new_session=True,  # Ctrl-C must leave it up for the teardown
        )
        cleanup.callback(_stop, process, runtime)
        wait_until(lambda: process.poll() is not None or _answers(host))
        if process.poll() is not None:
            raise RuntimeError(f"dockerd did not start:\n{log.read_text()}")
        with connect(host) as client:
            client.containers.prune()  # what a killed run left
        yield host


def _command(host, data, runtime):
    config = runtime / "daemon.json"
    config.write_text("{}")
    return [
        *("setpriv", "--pdeathsig", "TERM"),  # ends the engine even if pytest is killed
        "dockerd",
        f"--host={host}",
        f"--config-file={config}",
        f"--data-root={data}",
        f"--exec-root={runtime}/exec",
        f"--pidfile={runtime}/pid",
        f"--containerd-namespace={runtime.name.replace('_', '0')}",
        "--bridge=none",
        "--iptables=false",
        "--ip-forward=false",
    ]


def _stop(process, runtime):
    process.terminate()
    process.wait(timeout=60)
    host_network = runtime / "exec/netns/default"  # dockerd leaves it mounted
    if os.path.ismount(host_network):
        subprocess.run(["umount", host_network], check=True)


def _answers(host):
    try:
        with connect(host) as client:
            return client.ping()
    except docker.errors.DockerException:
        return False
