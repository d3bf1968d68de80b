"""Plays episodes with a checkpoint's policy."""

from __future__ import annotations

import argparse
import json
import os
import pickle
from pathlib import Path
from typing import Any

from . import legacy, outputs
from .configure import apply, bundles, find_env
from .entry import Unusable, execute, run_and_exit
from .private_ray import private_ray
from .session import SCRIPT, note_in

_ONE_PROCESS = {
    **dict.fromkeys(("num_env_runners", "evaluation_num_env_runners", "num_learners"), 0),
    **dict.fromkeys(("num_gpus_per_learner", "num_gpus_per_env_runner"), 0),
    "num_aggregator_actors_per_learner": 0,
    "num_envs_per_env_runner": 1,  # of several at once, the short episodes would be counted
    "create_local_env_runner": True,
    "evaluation_interval": None,
    "evaluation_parallel_to_training": False,
    "evaluation_config": None,
    "clip_rewards": False,
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoint")
    parser.add_argument("--run")
    parser.add_argument("--config", type=json.loads, default={})
    parser.add_argument("--episodes", type=int, default=0)
    parser.add_argument("--steps", type=int, default=0)
    parser.add_argument("--seed", type=lambda text: int(text) if text else None)
    flags = parser.parse_args()

    checkpoint = outputs.checked_checkpoint(flags.checkpoint)
    with legacy.as_begun(checkpoint):
        config = _config_in(checkpoint, flags.run)
        apply(config, flags.config | _ONE_PROCESS | {"seed": flags.seed})
        find_env(config)
    with private_ray(bundles(config), None):
        algorithm = config.build_algo()
        algorithm.restore_from_path(str(checkpoint.resolve()))
        _play(algorithm.env_runner, config.explore, flags.episodes, flags.steps)
        algorithm.stop()


def _config_in(checkpoint: Path, run: str | None) -> Any:
    if file := note_in(checkpoint).get("file"):
        execute(str(checkpoint / SCRIPT), beside=os.path.dirname(file))
    saved = pickle.loads((checkpoint / "class_and_ctor_args.pkl").read_bytes())
    if run and run != saved["class"].__name__:
        raise Unusable(f"The checkpoint is of {saved['class'].__name__}, not {run}. Drop --algo.")
    config = saved["class"].get_default_config()
    config = type(config).from_state(saved["ctor_args_and_kwargs"][0][0])
    overrides = config.evaluation_config
    return config.update_from_dict(overrides) if isinstance(overrides, dict) else config


def _play(runner: Any, explore: bool, episodes: int, steps: int) -> None:
    """Plays whole episodes until either limit is reached. A limit of 0 is none."""
    returns: list[float] = []
    played = 0
    while not (0 < episodes <= len(returns) or 0 < steps <= played):
        score, length = _episode(runner, explore)
        returns.append(score)
        played += length
        row = {"step": len(returns), "episodic_return": score, "length": length}
        outputs.append(outputs.RESULT, row)
        print(f"episode {len(returns)}  return {score:.2f}  length {length}")
    mean = sum(returns) / len(returns)
    outputs.append(outputs.RESULT, {"step": len(returns), "episode_return_mean": mean})
    print(f"Mean return over {len(returns)} episodes: {mean:.2f}")


def _episode(runner: Any, explore: bool) -> tuple[float, int]:
    """Plays an episode, or every life of an Atari game, and gives its return and its actions."""
    parts = runner.sample(num_episodes=1, explore=explore)
    games = getattr(runner, "games", None)
    return float(games[0].score if games else parts[0].get_return()), sum(map(len, parts))


if __name__ == "__main__":
    run_and_exit(main)
