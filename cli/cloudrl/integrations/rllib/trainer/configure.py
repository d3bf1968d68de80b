"""Makes RLlib's config object, refusing what RLlib would take and then ignore."""

from __future__ import annotations

import dataclasses
import importlib
import re
from typing import Any

import gymnasium
import torch
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR, _global_registry, get_trainable_cls

from . import atari, ignored, old_settings, runners
from .entry import Unusable, did_you_mean, execute, warn
from .legacy import is_corrected

_DEPRECATED = -1
_GPU_KEYS = ("num_gpus_per_learner", "num_gpus_per_env_runner")

_OLD_EXAMPLES, _EXAMPLES = r"^ray\.rllib\.examples\.env\.", "ray.rllib.examples.envs.classes."


class NoEnvironment(Unusable):
    """The environment cannot be made on this machine."""


def settings_of(trial: dict[str, Any]) -> dict[str, Any]:
    """Returns a trial's `config`, with its `seed` and `log_level` if it has them."""
    given = {key: trial[key] for key in ("seed", "log_level") if trial[key] is not None}
    return {**trial["config"], **given}


def configure(run: str, settings: dict[str, Any], file: str | None) -> Any:
    """Builds the config of the algorithm `run`, or of a Python file, with `settings` applied."""
    if file:
        config = execute(file).config.copy(copy_frozen=False)
    else:
        config = get_trainable_cls(run).get_default_config()
    config.framework_str, config.num_gpus = "torch", 0
    apply(config, settings)
    _fit_gpus(config)
    space = find_env(config)
    if isinstance(config.env, str):
        atari.adapt(config, space, is_scripted=bool(file))
    if not isinstance(config.clip_rewards, (int, float, type(None))):
        raise Unusable(f"clip_rewards must be true, false or a limit, not {config.clip_rewards!r}.")
    if config.clip_rewards and is_corrected("clip_rewards"):  # which today's RLlib never reads
        runners.extend(config, runners.ClippedRewards)
    _connect(config, space, is_scripted=bool(file))
    _check_recurrent_replay(config)
    _fit_fragment(config)
    if config.is_offline:
        warn("learning from recorded data is not supported, and no CPUs are set aside to read it.")
    unread = list(ignored.find(config))
    in_effect = old_settings.put_into_effect(config, settings)
    for key in unread:
        if key not in in_effect:
            warn(f"{key} has no effect in today's {config.algo_class.__name__}.")
    return config


def apply(config: Any, settings: dict[str, Any]) -> None:
    known = {key.lstrip("_") for key in vars(config)} | {"multiagent", *vars(config)}
    for key, value in settings.items():
        if key not in known or getattr(type(config)(), key, None) == _DEPRECATED:
            algorithm = type(config).__name__.replace("Config", "")
            raise Unusable(
                f"Today's {algorithm} has no setting '{key}'.{did_you_mean(key, known - {key})} "
                "Correct it, or remove it."
            )
        if key in old_settings.SAC_MODELS:
            _check_model(value, config)
        if key == "model_config":
            _check_model(value, config)
            config.rl_module(model_config=value)
        elif key == "evaluation_config" and value:
            apply(config.copy(copy_frozen=False), value)  # for its refusals
            config.evaluation(evaluation_config=value)
        elif key == "replay_buffer_config":  # `update_from_dict` takes its type for a class path
            config.training(replay_buffer_config=value)
        elif key == "env_config" or not isinstance(getattr(config, key, None), dict):
            config.update_from_dict({key: _whole(value, getattr(config, key, None), key)})
        else:
            setattr(config, key, value)


def _whole(value: Any, default: Any, key: str) -> Any:
    """Turns a count that is written like 1e5 into an int."""
    is_count = type(default) is int and not key.startswith(("num_cpus", "num_gpus"))
    return int(value) if is_count and isinstance(value, float) and value.is_integer() else value


def _check_model(model: dict[str, Any], config: Any) -> None:
    if config._rl_module_spec is not None:  # the user's own module takes what it likes
        return
    known = {field.name for field in dataclasses.fields(DefaultModelConfig)} | {*atari.MODEL_KEYS}
    is_off = {key for key in ignored.OLD_SWITCHES if not model.get(key)}
    for key in sorted(
        model.keys() - known - {*config.model_config, *ignored.OLD_IN_MODEL, *is_off}
    ):
        raise Unusable(
            f"Today's models have no setting '{key}'.{did_you_mean(key, known)} Remove it; "
            "a model of your own is now an RLModule, which a Python config file can name."
        )


def _check_recurrent_replay(config: Any) -> None:
    """Refuses prioritised replay with an LSTM, on which RLlib fails in its first update."""
    buffer = getattr(config, "replay_buffer_config", {}).get("type")
    if buffer == "PrioritizedEpisodeReplayBuffer" and config.model_config.get("use_lstm"):
        raise Unusable(
            "RLlib cannot prioritise an LSTM's sequences. Drop use_lstm, or with DQN "
            "set replay_buffer_config's type to EpisodeReplayBuffer."
        )


def _fit_fragment(config: Any) -> None:
    """Lengthens a fragment that is shorter than `n_step`, which today's RLlib rejects."""
    steps, length = getattr(config, "n_step", 1), config.rollout_fragment_length
    if isinstance(steps, int) and isinstance(length, int) and length < steps:
        warn(f"rollout_fragment_length is raised to {steps}, since it cannot be below n_step.")
        config.rollout_fragment_length = steps


def _fit_gpus(config: Any) -> None:
    wanted = max(config.num_learners, 1) * config.num_gpus_per_learner
    wanted += config.num_env_runners * config.num_gpus_per_env_runner
    if wanted > torch.cuda.device_count():
        warn(f"it asks for {wanted:g} GPU and has {torch.cuda.device_count()}, so it uses CPUs.")
        config.update_from_dict(dict.fromkeys(_GPU_KEYS, 0))


def find_env(config: Any) -> Any:
    """Resolves the config's environment, and returns its observation space if that is known."""
    name = config.env
    if name is None and config.observation_space is None:
        raise Unusable("The config names no environment. Give one, as in --env CartPole-v1.")
    if not isinstance(name, str) or _is_users_own(name):
        return None
    if successor := _successor(name):
        warn(f"Gymnasium has retired {name}, so {successor} is used. Its returns may differ.")
    name = config.env = successor or re.sub(_OLD_EXAMPLES, _EXAMPLES, name)
    try:
        if atari.is_atari(name):
            return atari.prepare(config)
        module, _, attribute = name.rpartition(".")
        if module and attribute.isidentifier() and ":" not in name:
            return _use_creator(config, getattr(importlib.import_module(module), attribute))
        with gymnasium.make(name, **config.env_config) as env:
            return env.observation_space
    except (gymnasium.error.Error, ImportError, AttributeError) as error:
        raise NoEnvironment(f"The environment '{name}' cannot be made: {error}") from error


def _use_creator(config: Any, creator: Any) -> Any:
    """Sets the environment from a class or a function, and returns its observation space."""

    class Created(gymnasium.Wrapper):  # type: ignore[type-arg]
        def __init__(self, settings: Any) -> None:
            super().__init__(creator(settings))

    config.env = creator if isinstance(creator, type) else Created
    if config.is_multi_agent:
        return None
    with config.env(EnvContext(config.env_config, worker_index=0, num_workers=0)) as env:
        return env.observation_space


def _is_users_own(name: str) -> bool:
    is_registered = _global_registry.contains(ENV_CREATOR, name)
    return is_registered and not atari.is_prepared(_global_registry.get(ENV_CREATOR, name))


def _connect(config: Any, space: Any, is_scripted: bool) -> None:
    """Adds connectors that flatten and filter observations, as RLlib once did by itself."""
    kind, config.observation_filter = config.observation_filter, "NoFilter"
    if kind not in ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter"):
        raise Unusable(f"There is no observation_filter '{kind}'. Use MeanStdFilter or NoFilter.")
    own = config._env_to_module_connector
    if own is not None and kind != "NoFilter":
        raise Unusable("Put MeanStdFilter in env_to_module_connector, not observation_filter.")
    pieces = []
    if not is_scripted and space is not None and not isinstance(space, gymnasium.spaces.Box):
        pieces.append(FlattenObservations)
    if kind != "NoFilter":
        pieces.append(MeanStdFilter)
    if pieces:
        is_multi = config.is_multi_agent
        config.env_runners(
            env_to_module_connector=lambda *_: [piece(multi_agent=is_multi) for piece in pieces]
        )


def bundles(config: Any) -> list[dict[str, float]]:
    return list(config.algo_class.default_resource_request(config).bundles)


def _successor(name: str) -> str | None:
    """Returns the next version that Gymnasium can make, if it has retired this one."""
    parts = re.fullmatch(r"(\w+)-v(\d+)", name)
    if not parts or _is_usable(name):
        return None
    later = (spec for spec in gymnasium.registry.values() if spec.id.startswith(f"{parts[1]}-v"))
    versions = [
        spec.version or 0 for spec in later if _is_usable(spec.id) and _is_built_in(spec.id)
    ]
    version = min((each for each in versions if each > int(parts[2])), default=None)
    return None if version is None else f"{parts[1]}-v{version}"


def _is_usable(name: str) -> bool:
    """The versions that needed mujoco-py are still listed, with a function that only raises."""
    spec = gymnasium.registry.get(name)
    return (
        spec is not None and getattr(spec.entry_point, "__name__", "") != "_raise_mujoco_py_error"
    )


def _is_built_in(name: str) -> bool:
    return str(gymnasium.registry[name].entry_point).startswith("gymnasium.")
