"""Expands one of RLlib's experiments into its trials, in today's names."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.integrations.rllib.config import RENAMED, Warn, algorithm, todays_config
from cloudrl.integrations.rllib.metrics import stop_limits
from cloudrl.spec.expand import check_count
from cloudrl.spec.values import from_python

CHECKPOINT_KEYS = {
    "checkpoint_frequency": "checkpoint_freq",
    "checkpoint_at_end": "checkpoint_at_end",
    "num_to_keep": "keep_checkpoints_num",
    "checkpoint_score_attribute": "checkpoint_score_attr",
    "checkpoint_score_order": "checkpoint_score_order",
}
_OF_A_TRIAL = ("run", "config", "stop")
_KEYS = (
    *(*_OF_A_TRIAL, "env", "num_samples", "restore", "resources_per_trial", "max_failures"),
    *("local_dir", "storage_path", "upload_dir", "sync_config", "checkpoint_config"),
    *CHECKPOINT_KEYS.values(),
)

KeyPath = tuple[str, ...]
GridPoint = tuple[Any, dict[KeyPath, Any]]  # the value with no grid left, and what was chosen where


@dataclass(frozen=True)
class Trial:
    run: str
    config: dict[str, Any]  # with the env, and without the seed
    stop: dict[str, float]
    seed: int | None
    params: dict[str, Any]  # what the grid chose, by the names in the file
    sample: int = 0


def flattened(spec: dict[str, Any], warn: Warn) -> dict[str, Any]:
    """Puts each of an experiment's settings under one name, and the env in the config."""
    spec = {key: value for key, value in spec.items() if value is not None}
    for key in spec.keys() - set(_KEYS):
        warn(f"The key '{key}' has no effect here.{did_you_mean(str(key), _KEYS)}")
    sections = {"checkpoint_config": CHECKPOINT_KEYS, "sync_config": {"upload_dir": "upload_dir"}}
    for section in ("config", "resources_per_trial", *sections):
        if not isinstance(spec.get(section, {}), dict):
            raise Refused(f"`{section}` must be a mapping, not {spec[section]!r}.")
    for section, names in sections.items():
        for key, value in spec.pop(section, {}).items():
            if key not in names:
                warn(f"{section}: '{key}' has no effect here.")
            elif value is not None:
                spec[names[key]] = value
    if "env" in spec:
        spec["config"] = with_settings(spec.get("config", {}), {"env": spec.pop("env")})
    for key, value in spec.items():
        if key in _KEYS and key not in _OF_A_TRIAL and fixed([value]) != [value]:
            raise Refused(f"`{key}` cannot hold a grid_search. Write an experiment for each value.")
    return spec


def with_settings(config: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    choices = config.get("grid_search")
    if isinstance(choices, list) and all(isinstance(each, dict) for each in choices):
        return config | {"grid_search": [with_settings(each, settings) for each in choices]}
    replaced = {RENAMED.get(key, key): key for key in settings}
    merged = {replaced.get(RENAMED.get(key, key), key): value for key, value in config.items()}
    for key, value in settings.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict) and "grid_search" not in old | value:
            value = with_settings(old, value)
        merged[key] = value
    return merged


def trials(spec: dict[str, Any], scripted: bool, warn: Warn) -> list[Trial]:
    if "run" not in spec:
        raise Refused("It names no algorithm. Add one, as in `run: PPO`.")
    samples = whole_number(spec, "num_samples", least=1) or 1
    found = variants({key: spec.get(key, {}) for key in _OF_A_TRIAL})
    check_count(len(found) * samples)
    once = [_trial(variant, chosen, scripted, warn) for variant, chosen in found]
    return [replace(trial, sample=sample) for sample in range(samples) for trial in once]


def whole_number(spec: dict[str, Any], key: str, least: int = 0) -> int | None:
    value: int | None = spec.get(key)
    if value is not None and (type(value) is not int or value < least):
        raise Refused(f"`{key}` must be a whole number, {least} or more, not {value!r}.")
    return value


def _trial(
    variant: dict[str, Any], chosen: dict[KeyPath, Any], scripted: bool, warn: Warn
) -> Trial:
    if not isinstance(variant["config"], dict):
        raise Refused(f"`config` must be a mapping, not {variant['config']!r}.")
    run = variant["run"] if scripted else algorithm(variant["run"])
    config = todays_config(variant["config"], run, warn)
    if not scripted and not (config.get("env") and isinstance(config["env"], str)):
        raise Refused("It names no environment. Give one, as in --env CartPole-v1.")
    seed = whole_number(config, "seed")
    config.pop("seed", None)
    params = {
        "/".join(place).removeprefix("config/"): from_python(value).plain
        for place, value in chosen.items()
        if place != ("config", "seed")
    }
    return Trial(run, config, stop_limits(variant["stop"]), seed, params)


def variants(value: Any, place: KeyPath = ()) -> list[GridPoint]:
    """Expands each `grid_search`, which may stand anywhere, even inside another's values."""
    where = "/".join(place)
    if _is_grid(value):
        choices = value["grid_search"]
        if len(value) > 1 or not isinstance(choices, list) or not choices:
            raise Refused(
                f"{where}: grid_search stands alone and takes a list with at least one "
                "value, as in {grid_search: [0.1, 0.2]}."
            )
        return [(each, {place: each}) for choice in choices for each, _ in variants(choice, place)]
    if not isinstance(value, dict | list):
        return [(value, {})]
    items = value if isinstance(value, dict) else {str(n): item for n, item in enumerate(value)}
    if list(items) == ["eval"] and isinstance(items["eval"], str):
        raise Refused(f"{where}: `eval` expressions are not run. List the values in a grid_search.")
    for key in items:
        if not isinstance(key, str):
            raise Refused(f"{where}: the key {key!r} must be text. Put quotes around it.")
    parts = [variants(item, (*place, key)) for key, item in items.items()]
    check_count(math.prod(map(len, parts)))
    found = []
    for combination in itertools.product(*parts):
        values = [each for each, _ in combination]
        chosen = {path: each for _, choices in combination for path, each in choices.items()}
        whole = dict(zip(value, values, strict=True)) if isinstance(value, dict) else values
        found.append((whole, chosen))
    return found


def fixed(value: Any) -> Any:
    """Returns what all variants share."""
    if isinstance(value, dict):
        return {key: fixed(item) for key, item in value.items() if not _is_grid(item)}
    if isinstance(value, list):
        return [None if _is_grid(item) else fixed(item) for item in value]
    return value


def _is_grid(value: Any) -> bool:
    return isinstance(value, dict) and "grid_search" in value
