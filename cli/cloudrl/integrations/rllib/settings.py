"""Translates RLlib's settings for running trials into the keys of cloudrl.yaml."""

import math
import os
from dataclasses import dataclass
from typing import Any

from cloudrl.core.errors import Refused
from cloudrl.core.metrics.objective import Objective
from cloudrl.integrations.rllib.config import Warn, trial_resources
from cloudrl.integrations.rllib.metrics import todays_name
from cloudrl.integrations.rllib.sources import RllibExperiment
from cloudrl.integrations.rllib.trials import Trial, whole_number

_TUNED_AT_ONCE = 4


@dataclass(frozen=True)
class Capacity:
    cpus: float = math.inf
    gpus: float = math.inf


def from_spec(spec: dict[str, Any], warn: Warn) -> dict[str, Any]:
    if spec.get("checkpoint_at_end") is False:
        warn("checkpoint_at_end cannot be turned off: the last checkpoint marks a trial's end.")
    store = spec.get("upload_dir") or spec.get("storage_path") or spec.get("local_dir")
    return {
        "checkpoints": _checkpoints(spec, warn),
        "store": store and str(store).removeprefix("file://"),
        "restore": spec.get("restore") and os.path.expanduser(str(spec["restore"])),
        "retries": whole_number(spec, "max_failures"),
    }


def _checkpoints(spec: dict[str, Any], warn: Warn) -> dict[str, Any]:
    attribute = str(spec.get("checkpoint_score_attr") or "")
    prefix = attribute[:3] if attribute.startswith(("min-", "max-")) else None
    name = attribute[4:] if prefix else attribute
    order: Any = prefix or spec.get("checkpoint_score_order")  # checked with the other keys
    objective = Objective(name and todays_name(name), order)
    keep = whole_number(spec, "keep_checkpoints_num", least=1)
    if keep and not (name and objective.is_direction_known):
        example = f"max-{name} or min-{name}" if name else "episode_reward_mean"
        warn(
            "keep_checkpoints_num will delete nothing without a score to go by, and its direction. "
            f"Add --checkpoint-score-attr {example}."
        )
        keep = None
    rule = {"glob": "checkpoints/step_*", "keep": keep, **objective._asdict()}
    return {key: value for key, value in rule.items() if value}


def per_trial(
    written: RllibExperiment, trials: list[Trial], here: Capacity, warn: Warn
) -> dict[str, Any]:
    """Returns a trial's resources: `resources_per_trial`, or the most needed that fit `here`."""
    sizes = written.script.sizes if written.script else {}
    needs = (trial_resources(sizes | trial.config, trial.run) for trial in trials)
    cpus, gpus = map(max, zip(*needs, strict=True))
    asked = written.spec.get("resources_per_trial", {})
    given = {key: value for key, value in asked.items() if value}
    for key, value in given.items():
        if key.lower().removeprefix("extra_") not in ("cpu", "gpu", "memory"):
            raise Refused(f"resources_per_trial takes cpu, gpu and memory, not '{key}'.")
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            raise Refused(f"resources_per_trial: {key} must be a number above 0, not {value!r}.")

    def total(kind: str) -> float:
        return float(sum(value for key, value in given.items() if key.lower().endswith(kind)))

    if asked.get("gpu") == 0:
        gpus = 0
    if gpus > here.gpus and not total("gpu"):
        warn(f"The config asks for {gpus:g} GPU, and there are {here.gpus:g}: it trains on CPUs.")
        gpus = 0
    return {
        "cpus": total("cpu") or min(cpus, here.cpus),
        "gpus": total("gpu") or (math.ceil(gpus) if gpus > 1 else gpus) or None,
        "memory": math.ceil(total("memory") / 2**20) or None,
    }


def at_once(each: dict[str, Any], room: Capacity) -> float:
    """Counts the trials of that size that fit: at least one."""
    ratios = [room.cpus / each["cpus"], room.gpus / each["gpus"] if each["gpus"] else math.inf]
    return max(1, min(ratios) // 1) if min(ratios) < math.inf else math.inf


def for_tune(each: dict[str, Any], count: int, room: Capacity) -> dict[str, Any]:
    """Sizes the one run that holds all the trials."""
    fitting = at_once(each, room)
    times = min(count, _TUNED_AT_ONCE if fitting == math.inf else fitting)
    whole = {key: amount and amount * times for key, amount in each.items()}
    return whole | {key: math.ceil(whole[key]) for key in ("gpus", "memory") if whole[key]}
