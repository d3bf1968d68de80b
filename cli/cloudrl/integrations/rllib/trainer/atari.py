"""The DeepMind preprocessing, which RLlib once gave every Atari game unasked."""

from __future__ import annotations

from typing import Any

import gymnasium
from ray import tune
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack


def is_atari(name: str) -> bool:
    return name.startswith(("ALE/", "ale_py:")) or "NoFrameskip-v" in name


def prepare(config: Any) -> Any:
    """Returns the observation space."""
    game = f"ale_py:{config.env.rpartition(':')[2]}"

    def make(settings: dict[str, Any]) -> Any:
        env = gymnasium.make(game, **settings)
        skips_itself = env.unwrapped._frameskip != 1  # type: ignore[attr-defined]
        return wrap_atari_for_new_api_stack(env, frameskip=1 if skips_itself else 4, framestack=4)

    with make(config.env_config) as env:
        tune.register_env(config.env, make)
        return env.observation_space
