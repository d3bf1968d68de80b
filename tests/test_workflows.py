"""What can be checked of the GitHub workflows without GitHub."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from cloudrl.cli.main import cli
from tests.testbed.tools import require

ROOT = Path(__file__).parents[1]
PIPELINE = ROOT / "cli/cloudrl/manage/starter/pipeline.yml"
OURS = sorted((ROOT / ".github/workflows").iterdir())
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
VARIABLES = {
    "CLOUDRL_SOURCE": "git+https://example.com/cloudrl@v1",
    "CLOUDRL_ROLE": "a-role",
    "AWS_REGION": "us-east-1",
}

each_workflow = pytest.mark.parametrize("workflow", [*OURS, PIPELINE], ids=lambda path: path.name)


def scripts(workflow):
    jobs = yaml.safe_load(workflow.read_text())["jobs"].values()
    steps = [step for job in jobs for step in job["steps"] if "run" in step]
    return [(step.get("name"), step["run"]) for step in steps]


def run_step(name, env, folder=None):
    command = ["bash", "-eo", "pipefail", "-c", dict(scripts(PIPELINE))[name]]
    return subprocess.run(command, env=os.environ | env, cwd=folder, capture_output=True, text=True)


@each_workflow
def test_actionlint_finds_nothing(workflow):
    actionlint = require("actionlint", "run .ci/install-tools", architectures=["x86_64"])

    result = subprocess.run([actionlint, workflow], capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr


@each_workflow
def test_nothing_is_pasted_into_a_script(workflow):
    assert [script for _, script in scripts(workflow) if "${{" in script] == []


def test_every_test_runs_in_some_workflow(pytester):
    """Gives a test of each kind to the pytest lines that the workflows reach through `.ci/run`."""
    (default,) = re.findall(r'^make "\$\{1:-(\S+)\}"$', (ROOT / ".ci/run").read_text(), re.M)
    marks = ["", "slow", "long", "slow long"]
    tests = (
        "".join(f"@pytest.mark.{mark}\n" for mark in each.split()) + f"def test_{number}(): pass\n"
        for number, each in enumerate(marks)
    )
    pytester.makepyfile("import pytest\n" + "".join(tests))
    pytester.makeini("[pytest]\nmarkers =\n slow\n long")
    ran = {}
    for workflow in OURS:
        for words in (script.split() for _, script in scripts(workflow)):
            if words[0] == ".ci/run":
                target = (*words, default)[1]
                make = ["make", "-s", "--dry-run", "--old-file=.venv/has-dev", "-C", ROOT, target]
                _, *flags = shlex.split(subprocess.check_output(make, text=True))
                collection = pytester.inline_run(*flags, "-n0", "--collect-only")
                items = collection.getcall("pytest_collection_finish").session.items
                ran[workflow.name] = [marks[int(item.name[-1])] for item in items]

    assert ran == {"checks.yml": ["", "slow"], "long.yml": ["long", "slow long"]}
    long = yaml.load((ROOT / ".github/workflows/long.yml").read_text(), yaml.BaseLoader)
    assert "schedule" in long["on"]


def test_every_flag_exists():
    text = "\n".join(script for each in [*OURS, PIPELINE] for _, script in scripts(each))
    calls = re.findall(r"(?:^|\$\()cloudrl (\w+)([^|\n]*)", text.replace("\\\n", ""), re.MULTILINE)

    assert {command for command, _ in calls} == {"build", "init", "submit"}
    for command, arguments in calls:
        usage = CliRunner().invoke(cli, [command, "--help"]).output
        used, offered = (set(re.findall(r"--[\w-]+", each)) for each in (arguments, usage))
        assert used <= offered, command


def test_the_pipeline_accepts_its_variables():
    assert run_step("Check the repository variables", VARIABLES).returncode == 0


@pytest.mark.parametrize(
    ("name", "value"), [*((name, "") for name in VARIABLES), ("CLOUDRL_SOURCE", "cloudrl==1.0")]
)
def test_the_pipeline_names_a_variable_that_is_unset_or_would_install_by_name(name, value):
    result = run_step("Check the repository variables", VARIABLES | {name: value})

    assert result.returncode == 1
    assert [each for each in VARIABLES if each in result.stdout] == [name]


@pytest.mark.parametrize(
    ("printed", "passes"),
    [
        (json.dumps({"runs": [{"state": "succeeded"}, {"state": "timed_out"}]}), True),
        (json.dumps({"runs": [{"state": "succeeded"}, {"state": "failed"}]}), False),
        (json.dumps({"error": "The image cannot be pulled."}), False),
        ("", False),
    ],
)
def test_the_smoke_run_forgives_only_a_timeout(tmp_path, printed, passes):
    stand_in = tmp_path / "cloudrl"
    stand_in.write_text('#!/bin/sh\nprintf %s "$PRINTED"\nexit 1\n')
    stand_in.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), PATH])

    result = run_step("Smoke run", {"PATH": path, "RUNNER_TEMP": str(tmp_path), "PRINTED": printed})

    assert (result.returncode == 0) == passes


def test_the_smoke_run_passes_for_a_project_that_uses_wandb(study, worker_image, tmp_path):
    study.script("assert os.environ['WANDB_MODE'] == 'offline'")
    study.write(
        "cloudrl.yaml",
        """
        command: python train.py
        wandb_project: lab
        wandb_mode: online
        wandb_key_file: only-on-the-laptop
        env: {WANDB_MODE: online}
        secrets: [WANDB_API_KEY]
        """,
    )
    variables = {"PATH": PATH, "RUNNER_TEMP": str(tmp_path), "IMAGE": worker_image}

    result = run_step("Smoke run", variables, study.root)

    assert result.returncode == 0, result.stderr
