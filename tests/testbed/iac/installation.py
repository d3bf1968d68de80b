"""Where the provider and Pulumi's plugin are, and what is made from them once."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.testbed.cache import ROOT, cached, fingerprint
from tests.testbed.tools import require

HOW_TO_INSTALL = "run .ci/install-tools, and put .tools/bin on PATH as `make test` does"
PROVIDERS = ROOT / ".tools" / "pulumi" / "plugins"
PLUGIN = "pulumi-resource-aws"


def tool(name):
    return require(name, HOW_TO_INSTALL, architectures=["x86_64"])


def provider_binary():
    if binary := max(PROVIDERS.glob("*/hashicorp/aws/*/*/terraform-provider-aws*"), default=None):
        return binary
    pytest.skip(f"terraform-provider-aws is not installed: {HOW_TO_INSTALL}")


def provider_cache():
    """A folder with a `mirror` from which OpenTofu can install the provider, and its `schemas`."""
    tofu, binary = tool("tofu"), provider_binary()
    name = f"provider-{fingerprint(str(binary))}"
    return cached(name, lambda draft: _fill_cache(draft, tofu, binary))


def tofu_settings(mirror):
    """A CLI configuration under which providers come only from `mirror`."""
    path = json.dumps(str(mirror))
    return f"provider_installation {{\n  filesystem_mirror {{ path = {path} }}\n}}\n"


def real_plugin():
    """The folder of the plugin that goes with the installed SDK, if the user's Pulumi has it."""
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    folder = home / "plugins" / f"resource-aws-v{version('pulumi-aws')}"
    return folder if (folder / PLUGIN).exists() else None


def stand_in_plugin(folder):
    """Writes the stand-in's launcher into `folder`, and returns that."""
    schemas = provider_cache() / "schemas"
    command = [sys.executable, "-m", "tests.testbed.iac.plugin", provider_binary(), schemas]
    launcher = folder / PLUGIN
    launcher.write_text(
        f'#!/bin/sh\ncd {shlex.quote(str(ROOT))} && exec {shlex.join(map(str, command))} "$@"\n'
    )
    launcher.chmod(0o755)
    return folder


def _fill_cache(folder, tofu, binary):
    def run(*arguments):
        environment = os.environ | {"TF_CLI_CONFIG_FILE": str(folder / "tofurc")}
        return subprocess.check_output([tofu, *arguments], cwd=folder, env=environment, text=True)

    (folder / "tofurc").write_text(tofu_settings(folder / "mirror"))
    (folder / "mirror").mkdir()
    (folder / "main.tf").write_text('provider "aws" {}\n')
    # The provider is installed under Terraform's address for it, and OpenTofu has another.
    address = re.search(r"provider\[(.+)\]", run("providers"))[1]
    link = folder / "mirror" / address / binary.parent.relative_to(binary.parents[2])
    link.mkdir(parents=True)
    (link / binary.name).symlink_to(binary)
    run("init")
    provider = json.loads(run("providers", "schema", "-json"))["provider_schemas"][address]
    # A file for each, since reading all of them would slow every start of the plugin.
    (folder / "schemas").mkdir()
    for name, schema in (provider["resource_schemas"] | {"provider": provider["provider"]}).items():
        (folder / "schemas" / f"{name}.json").write_text(json.dumps(schema))
