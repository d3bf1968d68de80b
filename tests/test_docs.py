"""The examples in the docs are true."""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cloudrl.experiment.spec import Experiment
from cloudrl_infra.export.recording import record
from cloudrl_infra.settings import BudgetSettings, QueueSettings, Settings

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)\n```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_experiment_file(study):
    study.write("ppo.py", "")
    study.write("cloudrl.yaml", example("experiments.md", "yaml"))

    assert study.json("submit", "--dry-run")["started"] == 2 * 2 * 5


def test_every_key_is_documented_and_has_a_flag(study):
    page, usage = (DOCS / "experiments.md").read_text(), study.run("submit", "--help").stdout
    other_flags = {"command", "params", "grid", "inputs", "secrets", "resources", "scripts"}

    for key in Experiment.model_fields:
        assert f"`{key}`" in page
        assert key in other_flags or f"--{key.replace('_', '-')} " in usage


def test_the_python_and_the_json(study):
    study.run("init")
    documented = json.loads(example("commands.md", "json"))

    printed = subprocess.check_output([sys.executable, "-c", example("commands.md", "python")])

    assert printed.startswith(b"True [")
    actual = study.json("status")
    assert actual.keys() == documented.keys()
    assert actual["runs"][0].keys() == documented["runs"][0].keys()


def test_the_run_id():
    id_ = hashlib.sha256(example("store.md", "json").encode()).hexdigest()[:16]

    assert f"That one gives `{id_}`" in (DOCS / "store.md").read_text()


def test_the_stack_settings(study, aws):
    study.write("lab.yaml", example("infra.md", "yaml"))
    page = (DOCS / "infra.md").read_text()

    study.run("infra", "export", "terraform", "--config", "lab.yaml")

    queues = json.loads(Path("terraform/main.tf.json").read_text())["output"]["queues"]["value"]
    assert queues[::2] == ["gpu", "cpu", "big-memory"]
    for section in (Settings, QueueSettings, BudgetSettings):
        assert all(f"`{field.alias}`" in page for field in section.model_fields.values())


def test_the_components_in_another_program(aws):
    recording = record(lambda: exec(example("infra.md", "python"), {}) or {})

    assert "cloudrl-research-gpu" in [each.inputs.get("name") for each in recording.resources]
