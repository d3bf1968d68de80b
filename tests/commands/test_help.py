"""Help, completion, colour and the schema."""

import json
import os
import pty
import re

import click
import jsonschema
import pytest

import cloudrl
from cloudrl.cli.main import cli

pytestmark = pytest.mark.slow


def commands(command=cli, path=("cloudrl",)):
    yield " ".join(path), command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


@pytest.mark.parametrize(
    ("path", "command"), list(commands()), ids=[path for path, _ in commands()]
)
def test_each_help_has_an_example_of_its_own(path, command):
    assert (
        path
        in command.get_help(click.Context(command, **cli.context_settings)).partition("Example")[2]
    )


def test_the_help_lists_every_command_in_a_group_and_the_daily_ones_first():
    text = cli.get_help(click.Context(cli, terminal_width=100)).partition("\nEveryday:\n")[2]

    listed = re.findall(r"^  (\w+) ", text, re.MULTILINE)

    assert listed[:2] == ["submit", "status"]
    assert sorted(listed) == sorted(cli.commands)
    assert "\nSetting up:\n  init " in text


def test_the_version(study):
    assert cloudrl.__version__ in study.run("--version").stdout


@pytest.mark.parametrize(("typed", "offered"), [("sub", "submit"), ("report tr", "train")])
def test_completion(study, monkeypatch, typed, offered):
    study.run("submit", "--name", "train", "--", "true")
    monkeypatch.setenv("_CLOUDRL_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"cloudrl {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))

    assert study.run().stdout == f"plain,{offered}\n"


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_has_colour_unless_no_color(study, monkeypatch, no_color):
    study.run("submit", "--", "true")
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()

    study.run("status", stdout=terminal)

    assert bool(re.search(rb"\x1b\[3\dm", os.read(screen, 4096))) != bool(no_color)


def test_the_schema_takes_what_submit_takes_and_finds_mistakes(study):
    validator = jsonschema.Draft202012Validator(json.loads(study.run("schema").stdout))
    good = {
        "command": "echo",
        "seeds": "1..3",
        "stop-window": 2,
        "timeout": "1h",
        "grid": {"lr": {"uniform": [0, 1]}},
        "resources": {"memory": "1G"},
        "env": {"N": 1},
        "checkpoints": {"glob": "*.pt"},
    }
    study.write("cloudrl.yaml", json.dumps(good))

    assert study.json("submit", "--dry-run")["started"] == 3
    validator.validate(good)
    for bad in ({"seed": 1}, {"resources": {"cpu": 1}}, {"flag_style": "x"}, {"retries": -1}):
        assert not validator.is_valid(good | bad)
