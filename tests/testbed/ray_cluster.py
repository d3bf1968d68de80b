"""A real Ray cluster, in a network namespace that has only loopback."""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil
import pytest

from cloudrl.compute.queues.ray.dashboard import Dashboard, RayError
from tests.testbed.aws import serve
from tests.testbed.tools import require
from tests.testbed.waiting import wait_until

HEAD, DASHBOARD = "127.0.0.1:6379", "http://127.0.0.1:8265"
SECRET, WANDB_KEY, TOKEN = "known-to-the-nodes", "the-nodes-wandb-key", "the-clusters-token"

_CLONE_NEWNET = 0x40000000
_BEHIND_A_MOUNT = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']


@contextlib.contextmanager
def loopback_only():
    """Moves this thread, and so all that it starts, to a network with no way out."""
    ip = require("ip", "apt-get install iproute2")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as usual:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip(f"no network namespace can be made: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(usual.fileno(), _CLONE_NEWNET) == 0


class Cluster:
    """A head with 1 CPU, and a worker with 1 CPU and a GPU that is only counted."""

    def __init__(self, home, aws):
        self.aws = aws
        self.unshared = home / "unshared"  # the worker sees another folder there
        self.unshared.mkdir()
        self._home = home
        self._nodes = {}
        # With it, the dashboard asks no cloud's metadata address where it is.
        (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")

    def start(self):
        self._start("head", [], ["--head", "--port=6379", f"--temp-dir={self._home}/ray"])
        wait_until(lambda: self._count() == 1, timeout=120)
        joining = [f"--address={HEAD}", "--num-gpus=1", "--dashboard-agent-listen-port=0"]
        self._start("worker", [*_BEHIND_A_MOUNT, self.unshared], joining)
        wait_until(lambda: self._count() == 2, timeout=120)

    def kill(self, name):
        """As a power cut would: none of its processes gets a last word."""
        node = self._nodes.pop(name)
        doomed = [node, *node.children(recursive=True)]
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in doomed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(process)
        node.wait()

    def close(self):
        for name in list(self._nodes):
            if self._nodes[name].poll() is None:
                self.kill(name)

    def _start(self, name, wrapper, options):
        env = os.environ | {
            "NODE": name,
            "NODE_SECRET": SECRET,
            "WANDB_API_KEY": WANDB_KEY,
            "HOME": str(self._home),
            "TMPDIR": tempfile.mkdtemp(dir=self._home),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "AWS_ENDPOINT_URL": self.aws.endpoint,
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
        }
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
        ray += ["--node-ip-address=127.0.0.1", f"--object-store-memory={80 * 2**20}"]
        self._nodes[name] = psutil.Popen([*wrapper, *ray, *options], env=env, cwd=self._home)

    def _count(self):
        assert all(node.poll() is None for node in self._nodes.values()), "a node did not start"
        try:
            return len(Dashboard(DASHBOARD).nodes())
        except RayError:
            return 0


@contextlib.contextmanager
def ray_cluster():
    # Not pytest's folder, which is too long for the paths of Ray's sockets.
    with (
        loopback_only(),
        mock.patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=TOKEN),
        serve() as aws,
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home,
        contextlib.closing(Cluster(Path(home), aws)) as cluster,
    ):
        cluster.start()
        yield cluster
