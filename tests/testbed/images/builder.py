"""`docker buildx`, able to build for both architectures."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

from tests.testbed import cache
from tests.testbed.tools import require

NATIVE, FOREIGN = ("arm64", "amd64") if platform.machine() == "aarch64" else ("amd64", "arm64")

_EMULATOR = {"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"}[FOREIGN]
_FORMATS = Path("/proc/sys/fs/binfmt_misc")
_HOW = "run .ci/install-tools as root"


def buildx_environment(docker_host, config):
    """The variables under which `docker buildx` works, with its settings in the folder `config`."""
    plugin = require("docker-buildx", _HOW, architectures=["x86_64"])
    require("docker", _HOW)
    _register_emulator()
    (config / "cli-plugins").mkdir()
    (config / "cli-plugins/docker-buildx").symlink_to(Path(plugin).resolve())
    return {"DOCKER_HOST": docker_host, "DOCKER_CONFIG": str(config)}


def _register_emulator():
    """It stays registered, as the package would leave it, since other runs may be using it."""
    with cache.locked("emulator"):
        if (_FORMATS / _EMULATOR).exists():
            return
        require(f"{_EMULATOR}-static", _HOW)
        if os.geteuid() != 0:
            pytest.skip(f"{_EMULATOR} is not registered: run the tests once as root")
        if not (_FORMATS / "register").exists():
            subprocess.run(["mount", "-t", "binfmt_misc", "binfmt_misc", _FORMATS], check=True)
        if not (_FORMATS / _EMULATOR).exists():  # mounting can reveal it
            rule = Path(f"/usr/lib/binfmt.d/{_EMULATOR}.conf").read_text()
            (_FORMATS / "register").write_text(rule)
