"""What the `rllib` commands do with their flags."""

import json
import logging
import math
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from cloudrl.commands.launching import launch
from cloudrl.errors import Refused
from cloudrl.experiment.expand import expand
from cloudrl.experiment.load import load_experiment
from cloudrl.experiment.project import Project
from cloudrl.experiment.request import Request
from cloudrl.experiment.spec import DOCKER, LOCAL, RAY
from cloudrl.integrations.rllib import program, sources
from cloudrl.integrations.rllib.config import algorithm, todays_config
from cloudrl.integrations.rllib.interpreter import python_for, python_with_rllib
from cloudrl.integrations.rllib.scheduler import scheduler
from cloudrl.integrations.rllib.settings import Room
from cloudrl.integrations.rllib.translate import NOT_INHERITED, Options, Translator
from cloudrl.queues.local.machine import Machine
from cloudrl.queues.secrets import WANDB_KEY
from cloudrl.state.locate import Locator
from cloudrl.submit.checkpoints import evaluation, to_restore

log = logging.getLogger(__name__)

_OF_THE_SPEC = (
    *("num_samples", "resources_per_trial", "upload_dir", "local_dir", "checkpoint_freq"),
    *("checkpoint_at_end", "keep_checkpoints_num", "checkpoint_score_attr"),
)
_WITHOUT_EFFECT = {
    "trace": "it was for TensorFlow, which today's RLlib has dropped",
    "local_mode": """Ray has dropped it. For one process, add --config '{"num_env_runners": 0}'""",
    "ray_ui": "a run's private Ray has no dashboard. Use `cloudrl status --watch`",
}
_EPISODES = 10


def train(source: str | None, flags: dict[str, Any]) -> int:
    """With no source, the flags describe the experiment."""
    project = Project.around(Path.cwd())
    run, queue = flags.pop("algo", None), _queue(flags, project)
    options = _options(flags, queue)
    with tempfile.TemporaryDirectory() as downloads:
        if source is None:
            experiments, files = [sources.Written("default", {"run": run})], []
        else:
            path = sources.fetch(source, Path(downloads))
            python = python_with_rllib(needed=path.suffix.lower() == ".py")
            experiments, files = sources.read(path, project.root, python), [str(path.resolve())]
        return launch(
            lambda settings: Translator(project, settings, options, to_restore).requests(
                experiments, tuple(files)
            ),
            flags,
        )


def evaluate(checkpoint: str, flags: dict[str, Any]) -> int:
    project = Project.around(Path.cwd())
    run, episodes, steps = (flags.pop(key) for key in ("algo", "episodes", "steps"))
    run = run and algorithm(run)
    config = todays_config(_config(flags), run or "", log.warning)
    command = [
        *program.command("evaluate"),
        *("{checkpoint}", "--seed={seed}", "--config", json.dumps(config, sort_keys=True)),
        *("--episodes", str(episodes or (0 if steps else _EPISODES)), "--steps", str(steps)),
        *(["--run", run] if run else []),
    ]
    python = python_for(_queue(flags, project), flags["dry_run"])

    def translate(settings: dict[str, Any]) -> list[Request]:
        settings |= {"command": command, "launcher": "none"}
        request = _evaluation(checkpoint, project, settings, flags["dry_run"])
        runs = [replace(each, command=[python, *each.command[1:]]) for each in request.runs or ()]
        return [replace(request, runs=runs, shipped=program.shipped())]

    return launch(translate, flags)


def _evaluation(checkpoint: str, project: Project, flags: dict[str, Any], dry_run: bool) -> Request:
    if "/" in checkpoint or os.path.exists(checkpoint):
        if "://" not in checkpoint and not os.path.isdir(os.path.expanduser(checkpoint)):
            raise Refused(f"There is no folder {checkpoint}. Give a checkpoint's, or NAME[:RUN].")
        name = flags["name"] or "rllib-eval"
        own = {"name": name, "restore": os.path.expanduser(checkpoint)}
        experiment = load_experiment(project, project.file, flags | own, NOT_INHERITED)
        return Request(
            project, experiment, expand(experiment, to_restore(experiment, project, name))
        )
    if flags["seeds"] or flags["seed_start"] or flags["seed_step"]:
        raise Refused("Each run is evaluated with its own seed. Drop --seeds, or give a path.")
    trained, _, run = checkpoint.partition(":")
    ledger = Locator(flags["store"], flags["stack"], flags["project"]).ledger(trained, dry_run)
    return evaluation(ledger, [run] if run else [], flags)


def _options(flags: dict[str, Any], queue: str) -> Options:
    """Takes RLlib's own flags out of `flags`."""
    for key, why in _WITHOUT_EFFECT.items():
        if flags.pop(key):
            log.warning("--%s has no effect: %s.", key.replace("_", "-"), why)
    if flags.pop("resume") is False:
        log.warning("--no-resume has no effect: runs always resume. --reset starts them over.")
    spec = {key: flags.pop(key) for key in _OF_THE_SPEC} | {"stop": flags.pop("limits")}
    folder = spec["upload_dir"] or spec["local_dir"]
    if folder and flags["store"]:
        raise Refused("--upload-dir and --local-dir name the store, as --store does. Give one.")
    if spec["upload_dir"] and spec["local_dir"]:
        log.warning("--local-dir has no effect beside --upload-dir. `cloudrl pull` makes a copy.")
    flags["store"] = folder.removeprefix("file://") if folder else flags["store"]
    if flags["wandb_key"] and queue == RAY:
        log.warning("--wandb-key is not sent to Ray, whose nodes use their own login.")
    wants_wandb = _take_wandb_key(flags) or any(v for k, v in flags.items() if "wandb" in k)
    verbosity = flags.pop("verbosity")
    arguments = {
        "log-level": (None, "INFO", "DEBUG")[2 if flags.pop("log_debug") else min(verbosity, 2)],
        "object-store-memory": flags.pop("ray_object_store_memory"),
        "wandb-run-name": flags.pop("wandb_run_name"),
    }
    tuner = scheduler(flags.pop("scheduler"), flags.pop("scheduler_config") or {})
    return Options(
        spec={key: value for key, value in spec.items() if value is not None},
        config=_config(flags),
        scheduler=tuner,
        cluster=_cluster(flags, is_usable=bool(tuner) or queue in (LOCAL, DOCKER)),
        here=_this_machine() if queue in (LOCAL, DOCKER) else Room(),
        python=python_for(queue, flags["dry_run"]),
        arguments=[f"--{key}={value}" for key, value in arguments.items() if value],
        wants_wandb=wants_wandb and flags["wandb_mode"] != "disabled",
    )


def _config(flags: dict[str, Any]) -> dict[str, Any]:
    named = {"env": flags.pop("env_id"), "framework": flags.pop("framework", None)}
    if "=" in (named["env"] or ""):
        raise Refused("Here --env is RLlib's environment. Give a variable with --env-var.")
    return {**(flags.pop("config") or {}), **{key: value for key, value in named.items() if value}}


def _take_wandb_key(flags: dict[str, Any]) -> bool:
    key = flags.pop("wandb_key")
    if key:
        log.warning(
            "A command line is no place for a key: others can see it, and your shell remembers it. "
            "Use `wandb login` or --wandb-key-file."
        )
        os.environ[WANDB_KEY] = key  # where secrets are looked up
    return bool(key)


def _queue(flags: dict[str, Any], project: Project) -> str:
    if flags["ray_address"]:
        flags["queue"] = flags["queue"] or RAY
    queue = flags["queue"] or project.setting("queue")
    if not queue and os.environ.get("RAY_ADDRESS"):
        log.warning("RAY_ADDRESS is set, but the runs stay here. To use it, add --queue ray.")
    return queue or LOCAL


def _cluster(flags: dict[str, Any], is_usable: bool) -> Room:
    cpus, gpus, nodes = (flags.pop(f"ray_num_{kind}") for kind in ("cpus", "gpus", "nodes"))
    if not is_usable and (cpus or gpus or nodes):
        log.warning("The --ray-num-* flags have no effect on a queue with machines of its own.")
        return Room()
    if nodes:
        log.warning("--ray-num-nodes emulates no nodes; it multiplies --ray-num-cpus and -gpus.")
        return Room(nodes * (cpus or 1), nodes * (gpus or 0))
    return Room(cpus or math.inf, math.inf if gpus is None else gpus)


def _this_machine() -> Room:
    machine = Machine.detect(with_gpus=True)
    return Room(machine.cpus, len(machine.gpus))
