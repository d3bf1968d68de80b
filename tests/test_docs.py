"""The examples in the docs are true."""

import hashlib
import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import click
import pytest

from cloudrl.cli.main import cli
from cloudrl.compute.queues.registry import full_spec
from cloudrl.core.metrics.files import FORMATS
from cloudrl.spec.load import load_experiment
from cloudrl.spec.project import Project
from cloudrl.spec.report_settings import ReportSettings
from cloudrl_infra.export.recording import record
from cloudrl_infra.settings import BudgetSettings, QueueSettings, Settings

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)\n```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_experiment_file(study):
    study.write("ppo.py", "")
    study.write("cloudrl.yaml", example("experiments.md", "yaml"))

    assert study.json("submit", "--dry-run")["started"] == 2 * 2 * 5


def test_every_key_is_documented_and_has_a_flag(study):
    page, usage = (DOCS / "experiments.md").read_text(), study.run("submit", "--help").stdout
    other_flags = {"command", "params", "grid", "inputs", "secrets", "resources", "scripts"}
    other_flags |= {"variants", "overrides", "report", "mounts"}

    for key in full_spec().model_fields:
        assert f"`{key}`" in page
        assert key in other_flags or f"--{key.replace('_', '-')} " in usage


def test_the_study_file(study):
    for script in ("ppo.py", "dqn.py"):
        study.write(script, "")
    study.write("cloudrl.yaml", example("studies.md", "yaml"))

    assert study.json("submit", "--dry-run")["started"] == 3 * 2 * 10


def test_the_sweep_file(study):
    study.write("train.py", "")
    study.write("sweep.yaml", example("tuning.md", "yaml"))

    assert (
        study.json("tune", "--sweep", "sweep.yaml", "--dry-run", "--parallel", "2")["started"] == 2
    )


def test_every_setting_of_a_report_and_every_format_is_documented():
    pages = (DOCS / "results.md").read_text() + (DOCS / "papers.md").read_text()

    assert all(f"--{key.replace('_', '-')}" in pages for key in ReportSettings.model_fields)
    assert all(f"`{each.name}`" in (DOCS / "metrics.md").read_text() for each in FORMATS)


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


def test_every_page_is_in_the_readme_and_every_command_in_its_table():
    readme, commands = PAGES[0].read_text(), (DOCS / "commands.md").read_text()

    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in cli.commands if not re.search(rf"\| `{name}\b", commands)] == []


def shell_lines(page):
    blocks = re.findall(r"```sh\n(.*?)\n```", page.read_text(), re.DOTALL)
    lines = (line for block in blocks for line in block.replace("\\\n", " ").splitlines())
    commands = (command for line in lines for command in line.split(" && "))
    return [words for command in commands if (words := shlex.split(command, comments=True))]


def view_until_ctrl_c(study, arguments, folder):
    process = study.start(*arguments, "--no-browser", cwd=folder)
    with urlopen(process.stdout.readline().strip()) as page:
        assert b"ppo" in page.read()
    process.send_signal(signal.SIGINT)
    study.finish(process)


def test_the_quick_start_from_top_to_bottom(study, monkeypatch):
    folder = study.root
    for program, *arguments in shell_lines(DOCS / "quickstart.md"):
        if program == "cd":
            folder /= arguments[0]
        elif arguments[0] == "view":
            view_until_ctrl_c(study, arguments, folder)
        else:
            result = study.run(*arguments, cwd=folder)
            assert arguments[:2] != ["report", "--html"] or "0.001 beats" in result.stdout
            if next_step := {"submit": "view", "wait": "report"}.get(arguments[0]):
                assert f"`cloudrl {next_step} ppo`" in result.stderr

    assert (folder / "report.html").exists()
    assert (study.root / "again/ppo.py").read_text() == (folder / "ppo.py").read_text()
    assert "ppo-eval" not in study.run("list", cwd=folder).stdout
    monkeypatch.chdir(folder)
    names = {}
    exec(example("results.md", "python"), names)
    assert len(names["runs"]) == 10


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for words in (words for words in shell_lines(page) if words[:1] == ["cloudrl"]):
        command, rest = cli, words[1:]
        while isinstance(command, click.Group):
            command, rest = command.commands[rest[0]], rest[1:]
        command.make_context("cloudrl", rest)

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    "page", ["experiments.md", "checkpoints.md", "images.md", "moving.md", "papers.md"]
)
def test_each_piece_of_an_experiment_file_loads(study, page):
    file = study.write("cloudrl.yaml", example(page, "yaml"))

    assert load_experiment(full_spec(), Project(study.root), file, {"command": "train"})
