"""Mixins for env runners that clip rewards and report whole games, as old RLlib did."""

from __future__ import annotations

import copy
import sys
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ray import cloudpickle
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

# A checkpoint names its runner's class, and must load where this package is absent.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def extend(config: Any, mixin: type) -> None:
    """Adds a mixin to the class of the config's env runners."""
    base = config.env_runner_cls or usual_runner(config)
    config.env_runner_cls = type(base.__name__, (mixin, base), {})


def usual_runner(config: Any) -> Any:
    if config.is_multi_agent:
        return MultiAgentEnvRunner
    if config.output:
        from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner

        return OfflineSingleAgentEnvRunner
    return SingleAgentEnvRunner


class ClippedRewards:
    """Clips the rewards in copies of the sampled episodes, so reported returns stay unclipped."""

    config: Any

    def sample(self, **options: Any) -> Any:
        episodes = super().sample(**options)  # type: ignore[misc]
        limit = self.config.clip_rewards
        return [_clipped(each, limit) for each in episodes] if limit else episodes


def _clipped(episode: Any, limit: bool | float) -> Any:
    episode = copy.copy(episode)
    if hasattr(episode, "agent_episodes"):
        episode.agent_episodes = {k: _clipped(v, limit) for k, v in episode.agent_episodes.items()}
        return episode
    rewards = episode.rewards = copy.copy(episode.rewards)
    raw = np.asarray(rewards.data)
    clipped = np.sign(raw) if limit is True else np.clip(raw, -abs(limit), abs(limit))
    rewards.data = clipped.tolist() if isinstance(rewards.data, list) else clipped
    return episode


@dataclass
class Game:
    score: float = 0
    length: int = 0  # in steps of the emulator, before any are skipped here
    seconds: float = 0
    _started: float = field(default_factory=time.monotonic)

    def add(self, reward: float) -> None:
        self.score += reward
        self.length += 1
        self.seconds = time.monotonic() - self._started


class WholeGames:
    """Samples each life of an Atari game as an episode, but counts and reports whole games."""

    env: Any
    games: list[Game]  # those that ended in the last `sample`

    def sample(self, *, num_episodes: int | None = None, **options: Any) -> Any:
        sample = super().sample  # type: ignore[misc]
        self.games = []
        if num_episodes is None:
            return sample(**options)
        lives = []
        while len(self.games) < num_episodes:  # the reset before each goes on with the same game
            lives += sample(num_episodes=1, **options)
        return lives

    def _increase_sampled_metrics(self, num_steps: int, num_episodes_completed: int) -> Any:
        games = [game for each in self.env.unwrapped.call("take_finished_games") for game in each]
        self.games += games
        for game in games:
            super()._log_episode_metrics(game.length, game.score, game.seconds)  # type: ignore[misc]
        return super()._increase_sampled_metrics(num_steps, len(games))  # type: ignore[misc]

    def _log_episode_metrics(self, *life: float) -> None:
        """Logs nothing, since RLlib calls this for each life."""
