"""Describes what the user docs promise of whichever cloudrl is importable.

28c3c91.json is what this printed for that release, and is never recorded from a later commit:

    git worktree add ../released 28c3c91
    PYTHONPATH=$PWD/../released/cli:$PWD/../released/infra python -m tests.released.surface

In that release `cli` is imported from `cloudrl.commands.main`.

A list here is a set, which may grow. Strings and numbers must stay.
"""

import inspect
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pytest

import cloudrl
from cloudrl.cli.main import cli
from cloudrl_infra import settings
from tests.testbed.environment import isolate
from tests.testbed.waiting import wait_until

FILES = {
    "cloudrl.yaml": """\
project: study
command: python train.py
seeds: 2
grid: {env-id: [Near-v0, Far-v0], rate: [1, 2]}
checkpoints: {glob: "*.pt"}
""",
    "train.py": """\
import json, os, sys
score = float(sys.argv[sys.argv.index("--rate") + 1]) + int(os.environ["CLOUDRL_SEED"]) / 10
with open("metrics.jsonl", "w") as file:
    print(json.dumps({"step": 100, "episodic_return": score}), file=file)
with open("100.pt", "w") as file:
    print(score, file=file)
print(json.dumps({k: v for k, v in os.environ.items() if k.startswith("CLOUDRL_")}))
""",
    "held.sh": 'test "$CLOUDRL_ATTEMPT" != 1 || { touch "$HELD"; exec sleep 300; }\n',
    "one.yaml": "name: one\nproject: study\ncommand: 'true'\n",
    "two.yaml": "name: two\nproject: study\ncommand: 'false'\n",
    "search.yaml": "project: study\ncommand: python train.py\ngrid: {rate: {uniform: [1, 2]}}\n",
    "logs/1/metrics.jsonl": '{"step": 100, "episodic_return": 1}\n',
    "specs/data.txt": "1\n",
    "specs/cloudrl.yaml": "project: specs\ncommand: python train.py\n",
    "specs/train.py": "",
    "specs/flat.yaml": "learning_rate: 1e-5\nfp16: yes\nseed: 7\nlayers: [64, 64]\n",
    "specs/rllib.yaml": """\
sweep:
  run: PPO
  env: {grid_search: [CartPole-v1, Acrobot-v1]}
  stop: {episode_reward_mean: 150}
  config: {num_workers: 0, lr: 1e-4, env_config: {wind: off}}
""",
    "specs/written.yaml": """\
command: [python, train.py, "{output}"]
params: {rate: 1e-3, scale: 1.0, country: no, count: 010, name: "héllo", none: null}
""",
}
SPECS = {
    "plain": {},
    "grid": {"grid": {"rate": [0.001, 1e-5], "net": ["mlp"]}, "seeds": [3, 7]},
    "params": {"params": {"fast": True, "layers": [64, 64], "scale": 1.0}},
    "env": {"env": {"MODE": "fast", "LEVEL": 2}},
    "stop": {"stop": ["episodic_return >= 475", "step >= 1e6"], "stop_window": 5},
    "inputs": {"inputs": {"data": "data.txt"}},
    "samples": {"grid": {"rate": {"loguniform": [1e-5, 1e-2]}}, "samples": 2},
    "resources": {"cpus": 1, "memory": "64MiB", "timeout": "1h", "retries": 1},
    "written in YAML": {"file": "written.yaml"},
    **{
        f"{style} flags": {"flag_style": style, "params": {"fast": False}}
        for style in ("argparse", "tyro", "hydra", "hf")
    },
}


def commands():
    return dict(_commands(cli, "cloudrl", None))


def _commands(command, name, parent):
    context = click.Context(command, parent, name, **command.context_settings)
    params = command.get_params(context)
    options = [param for param in params if isinstance(param, click.Option)]
    arguments = [param for param in params if isinstance(param, click.Argument)]
    least = sum(abs(each.nargs) for each in arguments if each.required)
    most = sum(each.nargs if each.nargs > 0 else 99 for each in arguments)

    def flags(wanted):
        return sorted(
            flag for each in options if wanted(each) for flag in each.opts + each.secondary_opts
        )

    def stands_alone(option):
        try:
            command.make_parser(context).parse_args([option.opts[0]])
        except click.BadOptionUsage:
            return False
        except click.BadArgumentUsage:
            pass  # the flag was read, and the arguments are missing
        return True

    description = {
        "numbers of arguments": [count for count in range(4) if least <= count <= most],
        "without a value": flags(stands_alone),
        "with a value": flags(lambda each: not (each.is_flag or each.count)),
        "repeatable": flags(lambda each: each.multiple),
        "synonyms": sorted(
            " ".join(pair)
            for each in options
            for pair in itertools.combinations(sorted(each.opts), 2)
        ),
        "opposites": sorted(
            f"{on} {off}" for each in options for on in each.opts for off in each.secondary_opts
        ),
        "choices": {
            flag: sorted(getattr(each.type, "choices", None) or each.metavar.split("|"))
            for each in options
            if isinstance(each.type, click.Choice) or "|" in (each.metavar or "")  # a key's flag
            for flag in each.opts
        },
    }
    required = {"required": flags(lambda each: each.required)}
    yield context.command_path, {k: v for k, v in description.items() if v} | required
    if isinstance(command, click.Group):
        for child in sorted(command.list_commands(context)):
            yield from _commands(command.get_command(context, child), child, context)


def functions():
    return [name for name in cloudrl.__all__ if inspect.isfunction(getattr(cloudrl, name))]


def stack_settings():
    return {
        section: {
            "keys": [field.alias for field in model.model_fields.values()],
            "defaults": {
                field.alias: repr(field.get_default(call_default_factory=True))
                for field in model.model_fields.values()
                if not field.is_required()
            },
            "required": [
                field.alias for field in model.model_fields.values() if field.is_required()
            ],
        }
        for section, model in [
            ("top", settings.Settings),
            ("budget", settings.BudgetSettings),
            ("queues.*", settings.QueueSettings),
        ]
    }


def behaviour(folder):
    """Uses cloudrl in an empty folder, and describes what came back."""
    root = folder / "study"
    for name, text in FILES.items():
        path = (folder if name.startswith("specs/") else root) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        patch.setenv("DOCKER_HOST", f"unix://{folder}/none")  # for doctor
        patch.setenv("HELD", str(folder / "held"))
        patch.chdir(root)
        answers = _answers(folder / "held")
        described = {
            "cloudrl.yaml": _yaml_keys(cloudrl.schema()),
            "exit codes": {name: code for name, (code, _) in answers.items()},
            "json": {name: _json_keys(answer) for name, (_, answer) in answers.items()},
            "variables": _variables(),
            "returned": _returned(),
            "run ids": {name: _ids(answers[name][1]) for name in ("submit", "evaluate")},
        }
        patch.chdir(folder / "specs")
        described["run ids"] |= _ids_of_specs()
    return described


def _start(*arguments):
    command = [sys.executable, "-m", "cloudrl", *arguments]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


def _finish(process):
    output, _ = process.communicate()
    return process.returncode, output


def _ask(line, *command):
    code, output = _finish(_start(*line.split(), "--json", *command))
    return code, json.loads(output)


def _answers(held):
    """Each command's exit code and JSON."""
    answers = {
        "submit --dry-run": _ask("submit --dry-run"),
        "submit": _ask("submit"),
        "submit, two files, one failing": _ask("submit one.yaml two.yaml"),
        "status": _ask("status train"),
        "list": _ask("list"),
        "pull": _ask("pull train seed=1"),
        "evaluate": _ask("evaluate train rate=1,seed=1", "--", "cat", "{checkpoint}"),
        "report, several tasks": _ask("report train two"),
        "doctor": _ask("doctor"),
        "cleanrl submit": _ask("cleanrl submit"),
        "refused": _ask("submit --seeds none"),
        "unknown flag": _ask("status --no-such-flag"),
    }
    cloudrl.submit("one.yaml", name="pair", command="python train.py", grid={"rate": [1, 2]})
    answers |= {
        "report, one task": _ask("report pair"),
        "wait": _ask("wait pair"),
        "tune": _ask("tune search.yaml --budget 2 --confirm 2"),
        "import": _ask("import old logs/{seed}"),
        "checkout": _ask("checkout pair rate=1 --to ../copy"),
        "rm, unconfirmed": _ask("rm old"),
        "rm": _ask("rm old --yes"),
        "gc": _ask("gc --dry-run"),
    }

    submit = _start("submit", "one.yaml", "--name", "held", "--json", "--", "sh", "held.sh")
    try:
        wait_until(lambda: held.exists() or submit.poll() is not None)
        answers["cancel"] = _ask("cancel held")
        answers["submit, cancelled"] = submit.wait(60), json.loads(_finish(submit)[1])
    finally:
        submit.terminate()
    return answers | {"resume": _ask("resume held")}


def _json_keys(answer):
    """The keys of each object, by its path."""
    found = {}

    def visit(value, path):
        if isinstance(value, dict) and value:
            found.setdefault(path or ".", set()).update(value)
            for key, inner in value.items():
                if key not in ("params", "metrics"):  # whose keys are the user's
                    visit(inner, f"{path}.{key}")
        elif isinstance(value, list):
            for inner in value:
                visit(inner, f"{path}[]")

    visit(answer, "")
    return {path: sorted(keys) for path, keys in found.items()}


def _yaml_keys(schema):
    described = {"keys": [], "defaults": {}, "choices": {}}

    def visit(node, path):
        if "$ref" in node:
            visit(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        for choice in node.get("anyOf", []):
            visit(choice, path)
        if "enum" in node:
            described["choices"][path] = node["enum"]
        if isinstance(node.get("additionalProperties"), dict):
            visit(node["additionalProperties"], f"{path}.*")
        for name, inner in node.get("properties", {}).items():
            key = f"{path}.{name}".lstrip(".")
            described["keys"].append(key)
            if "default" in inner and "$ref" not in inner:  # a section's are those of its keys
                default = inner["default"]
                is_plain = not isinstance(default, list | dict)
                described["defaults"][key] = default if is_plain else json.dumps(default)
            visit(inner, key)

    visit(schema, "")
    return described


def _variables():
    run = cloudrl.status("train").runs[0]
    lines = cloudrl.logs("train", run.id)[run.id].splitlines()
    (variables,) = (json.loads(line) for line in lines if line.startswith("{"))
    values = ("CLOUDRL_ATTEMPT", "CLOUDRL_RUN_ID", "CLOUDRL_SEED")
    return {"names": sorted(variables), "values": {name: variables.get(name) for name in values}}


def _returned():
    """The keys of the plain rows and dictionaries that functions return."""
    return {
        "results()": sorted(cloudrl.results("train")[0]),
        "results(points=True)": sorted(cloudrl.results("train", points=True)[0]),
        "logs()": sorted(cloudrl.logs("train", "seed=1")),
        "pull()": sorted(k for k, v in cloudrl.pull("train", "seed=1").items() if v.is_dir()),
    }


def _ids(answer):
    return " ".join(sorted(run["id"] for run in answer["runs"]))


def _ids_of_specs():
    ids = {
        name: _ids(cloudrl.submit(dry_run=True, **spec).to_json()) for name, spec in SPECS.items()
    }
    return ids | {
        "typed as flags": _ids(_ask("submit --dry-run --set rate=1e-3,1.0 --param fast=true")[1]),
        "flat config": _ids(_ask("submit --dry-run --config flat.yaml")[1]),
        "rllib": _ids(_ask("rllib file rllib.yaml --dry-run --no-check")[1]),
    }


def _as_text(value, indent=""):
    """JSON with a line for each key, and none for the items of a list."""
    if not (isinstance(value, dict) and value):
        return json.dumps(value)
    inner = f"{indent}  "
    lines = (f"{inner}{json.dumps(key)}: {_as_text(each, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    isolate(os.environ)
    parts = (commands, functions, stack_settings)
    with tempfile.TemporaryDirectory() as scratch:
        print(_as_text({part.__name__: part() for part in parts} | behaviour(Path(scratch))))
