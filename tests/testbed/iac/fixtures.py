"""The fixtures that tests of infrastructure code use."""

import os
import subprocess
import sys

import pytest

from tests.testbed.iac import installation


@pytest.fixture
def pulumi_cli(aws, tmp_path, monkeypatch):
    """`pulumi_cli(folder, *arguments)` runs Pulumi there, and returns its stdout.

    Other subprocesses can run Pulumi too, but must choose their own backend and passphrase.
    """
    pulumi = installation.tool("pulumi")
    scratch = tmp_path / "pulumi-cli"
    backend = scratch / "backend"
    backend.mkdir(parents=True)
    plugin = installation.real_plugin() or installation.stand_in_plugin(scratch)
    for name in [name for name in os.environ if name.startswith("PULUMI_")]:
        monkeypatch.delenv(name)
    settings = _proxies(aws) | {
        "PULUMI_HOME": str(scratch / "home"),
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(plugin), prepend=os.pathsep)

    def run(folder, *arguments, backend=backend, passphrase="testing"):
        login = {"PULUMI_BACKEND_URL": backend.as_uri(), "PULUMI_CONFIG_PASSPHRASE": passphrase}
        return _run([pulumi, "--non-interactive", *arguments], folder, login)

    return run


@pytest.fixture
def tofu(aws, tmp_path, monkeypatch):
    """`tofu(folder, *arguments)` runs OpenTofu there, and returns its stdout. Start with `init`."""
    program = installation.tool("tofu")
    config = tmp_path / "tofurc"
    config.write_text(installation.tofu_settings(installation.provider_cache() / "mirror"))
    for name in [name for name in os.environ if name.startswith("TF_")]:
        monkeypatch.delenv(name)
    settings = _proxies(aws) | {
        "TF_CLI_CONFIG_FILE": str(config),
        "TF_INPUT": "false",
        "AWS_MAX_ATTEMPTS": "2",
    }
    return lambda folder, *arguments: _run([program, *arguments], folder, settings)


def _proxies(aws):
    """S3 Control puts the account before the host's name, so only a proxy gets it to the server.

    The server opens no tunnels, so HTTPS requests end there too.
    """
    proxies = {"http_proxy": aws.endpoint, "https_proxy": aws.endpoint}
    proxies["no_proxy"] = "127.0.0.1,localhost"
    return proxies | {name.upper(): value for name, value in proxies.items()}


def _run(command, folder, settings):
    __tracebackhide__ = True
    result = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"NO_COLOR": "1"} | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        pytest.fail(f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout
