"""Renames RLlib's old metrics to today's."""

import math
import re
from typing import Any

from cloudrl.core.errors import Refused

RETURN = "env_runners/episode_return_mean"

_OLD_GROUP = r"(evaluation/)?(?:sampler_results/|env_runner_results/|env_runners/)?"
_RENAMED = {
    rf"{_OLD_GROUP}episode_(?:reward|return)_(mean|max|min)": r"\1env_runners/episode_return_\2",
    rf"{_OLD_GROUP}episode_len_(mean|max|min)": r"\1env_runners/episode_len_\2",
    rf"{_OLD_GROUP}policy_reward_mean/(.+)": r"\1env_runners/module_episode_returns_mean/\2",
    r"timesteps_total|(info/|counters/)?num_env_steps_sampled": "num_env_steps_sampled_lifetime",
    r"agent_timesteps_total": "env_runners/num_agent_steps_sampled_lifetime/default_agent",
    r"episodes_total": "env_runners/num_episodes_lifetime",
    r"info/learner/([^/]+)/(?:learner_stats/)?(.+)": r"learners/\1/\2",
}


def todays_name(metric: str) -> str:
    for old, new in _RENAMED.items():
        if match := re.fullmatch(old, metric):
            return match.expand(new)
    return metric


def stop_limits(stop: Any, prefix: str = "") -> dict[str, float]:
    """Flattens `stop` into a limit for each metric. A trial stops when any one is reached."""
    if not isinstance(stop, dict):
        raise Refused('`stop` must map metrics to numbers, as in {"timesteps_total": 100000}.')
    limits: dict[str, float] = {}
    for key, value in stop.items():
        if isinstance(value, dict):
            found = stop_limits(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) and (math.isfinite(value) or value > 0):
            found = {todays_name(prefix + key): value + 0} if math.isfinite(value) else {}
        else:
            raise Refused(f"stop: {prefix}{key} must be a number, not {value!r}.")
        limits |= {name: min(limit, limits.get(name, limit)) for name, limit in found.items()}
    return limits
