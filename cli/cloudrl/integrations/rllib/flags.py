"""Declares and translates the flags of `rllib train` that are not keys of cloudrl.yaml."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from cloudrl.compute.queues.base import Capabilities
from cloudrl.compute.queues.local.machine import Machine
from cloudrl.core.errors import Refused
from cloudrl.integrations.rllib.check import Checker, check
from cloudrl.integrations.rllib.config import RENAMED
from cloudrl.integrations.rllib.metrics import RETURN, todays_name
from cloudrl.integrations.rllib.program import find_python
from cloudrl.integrations.rllib.settings import Capacity
from cloudrl.integrations.rllib.translate import Options

log = logging.getLogger(__name__)

_WITHOUT_EFFECT = {
    "trace": "it was for TensorFlow, which today's RLlib has dropped",
    "local_mode": """Ray has dropped it. For one process, add --config '{"num_env_runners": 0}'""",
    "ray_ui": "a run's private Ray has no dashboard. Use `cloudrl status --watch`",
}

# By every spelling, as Ray Tune's `create_scheduler` names them.
_SCHEDULERS = {
    "fifo": None,
    **dict.fromkeys(("asha", "asynchyperband"), "async_hyperband"),
    **dict.fromkeys(("medianstopping", "medianstoppingrule"), "median_stopping_rule"),
    **dict.fromkeys(("pbt", "populationbasedtraining"), "pbt"),
    "hyperband": "hyperband",
}


class SpecFlags(BaseModel):
    """The flags that override the keys of the same name in RLlib's file."""

    num_samples: PositiveInt | None = None
    resources_per_trial: dict[str, Any] | None = None
    upload_dir: str | None = None
    local_dir: str | None = None
    checkpoint_freq: NonNegativeInt | None = None
    checkpoint_at_end: bool | None = None
    keep_checkpoints_num: PositiveInt | None = None
    checkpoint_score_attr: str | None = None
    stop: dict[str, Any] | None = None


class TrainFlags(SpecFlags):
    """The keywords of `cloudrl.api.rllib.train`, beside those of `submit`."""

    only: str | Sequence[str] = ()
    check: bool = True
    algo: str | None = None
    env_id: str | None = None
    config: dict[str, Any] | None = None
    framework: Literal["torch", "tf", "tf2"] | None = None
    resume: bool | None = None
    scheduler: str | None = None
    scheduler_config: dict[str, Any] | None = None
    verbosity: NonNegativeInt = 0
    log_debug: bool = False
    wandb_key: str | None = None
    wandb_run_name: str | None = None
    ray_num_cpus: PositiveInt | None = None
    ray_num_gpus: NonNegativeInt | None = None
    ray_num_nodes: PositiveInt | None = None
    ray_object_store_memory: PositiveInt | None = None
    ray_ui: bool = False
    local_mode: bool = False
    trace: bool = False

    def store(self, given: Any) -> Any:
        """Picks the store from --upload-dir, --local-dir or `given`, the value of --store."""
        folder = self.upload_dir or self.local_dir
        if folder and given:
            raise Refused("--upload-dir and --local-dir name the store, as --store does. Give one.")
        if self.upload_dir and self.local_dir:
            log.warning(
                "--local-dir has no effect beside --upload-dir. `cloudrl pull` makes a copy."
            )
        return folder.removeprefix("file://") if folder else given

    def options(self, can: Capabilities, python: str, wants_wandb: bool) -> Options:
        """Translates the flags for a queue with these capabilities, and warns of unused ones."""
        for key, why in _WITHOUT_EFFECT.items():
            if getattr(self, key):
                log.warning("--%s has no effect: %s.", key.replace("_", "-"), why)
        if self.resume is False:
            log.warning("--no-resume has no effect: runs always resume. --reset starts them over.")
        if self.wandb_key and not can.passes_secrets:
            log.warning("--wandb-key is not sent to Ray, whose nodes use their own login.")
        arguments = {
            "log-level": (None, "INFO", "DEBUG")[2 if self.log_debug else min(self.verbosity, 2)],
            "object-store-memory": self.ray_object_store_memory,
            "wandb-run-name": self.wandb_run_name,
        }
        tuner = _scheduler(self.scheduler, self.scheduler_config or {})
        return Options(
            spec=self.model_dump(include=set(SpecFlags.model_fields), exclude_none=True),
            config=with_named(self.config, self.env_id, self.framework),
            scheduler=tuner,
            cluster=self._cluster(is_usable=bool(tuner) or not can.remote),
            here=Capacity() if can.remote else this_machine(),
            python=python,
            arguments=[f"--{key}={value}" for key, value in arguments.items() if value],
            wants_wandb=wants_wandb,
            checker=_checker(can) if self.check else None,
        )

    def _cluster(self, is_usable: bool) -> Capacity:
        cpus, gpus, nodes = self.ray_num_cpus, self.ray_num_gpus, self.ray_num_nodes
        if not is_usable and (cpus or gpus or nodes):
            log.warning("The --ray-num-* flags have no effect on a queue with machines of its own.")
            return Capacity()
        if nodes:
            log.warning(
                "--ray-num-nodes emulates no nodes; it multiplies --ray-num-cpus and -gpus."
            )
            return Capacity(nodes * (cpus or 1), nodes * (gpus or 0))
        return Capacity(cpus or math.inf, math.inf if gpus is None else gpus)


def _checker(can: Capabilities) -> Checker | None:
    if python := find_python():
        return partial(check, python, can.environment == "submitter" and not can.remote)
    log.warning("RLlib is not installed here, so its settings are first checked in the runs.")
    return None


def with_named(
    config: dict[str, Any] | None, env: str | None, framework: str | None = None
) -> dict[str, Any]:
    """Adds to --config the settings that have flags of their own."""
    if "=" in (env or ""):
        raise Refused("Here --env is RLlib's environment. Give a variable with --env-var.")
    named = {"env": env, "framework": framework}
    return {**(config or {}), **{key: value for key, value in named.items() if value}}


def this_machine() -> Capacity:
    machine = Machine.detect(with_gpus=True)
    return Capacity(machine.cpus, len(machine.gpus))


def _scheduler(name: str | None, config: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a scheduler's settings, or None for FIFO, whose trials are independent."""
    spelling = (name or "fifo").lower().replace("_", "").replace("-", "").removesuffix("scheduler")
    if spelling not in _SCHEDULERS:
        raise Refused(
            f"The scheduler '{name}' cannot be used. "
            "Choose FIFO, ASHA, HyperBand, PBT or MedianStopping."
        )
    kind = _SCHEDULERS[spelling]
    if kind is None:
        if config:
            raise Refused("FIFO takes no --scheduler-config. Name a --scheduler, or drop it.")
        return None
    config = {"metric": RETURN, "mode": "max"} | config
    if config["mode"] not in ("max", "min"):
        raise Refused(f"--scheduler-config: mode is max or min, not {config['mode']!r}.")
    for key in config.keys() & {"metric", "time_attr"}:
        config[key] = todays_name(str(config[key]))
    if kind == "pbt":
        mutations = config.get("hyperparam_mutations")
        if not mutations or not isinstance(mutations, dict):
            raise Refused(
                "PBT needs settings to change, as in --scheduler-config "
                """'{"hyperparam_mutations": {"lr": [0.001, 0.0001]}}'."""
            )
        config["hyperparam_mutations"] = {RENAMED.get(k, k): v for k, v in mutations.items()}
    return {"scheduler": kind, **config}
