"""Which of a script's metrics is its return."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

# DreamerV3's rewards in imagination, and its sum of their sizes, only look like a return.
_LOOKALIKE = r"(.*/)?((extr|expl|disag)_reward_mean|sum_abs_reward)"

# Best first. A new name goes at the end, so that no run's metric changes.
_RETURNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(charts/)?episodic_return",  # CleanRL and the example
        r"rollout/ep_rew_mean",  # Stable-Baselines3
        r"env_runners/episode_(return|reward)_mean",  # RLlib
        r"episode_reward_mean",
        r".*(episod(e|ic)_(return|reward)(_mean)?|ep_rew_mean)",  # Brax and others
        rf"(?!{_LOOKALIKE}$)(.*[/_])?(return|reward)(_mean)?",  # TorchRL and others
        r"episode/score",  # DreamerV3
        _LOOKALIKE,
        r"Reward / Total reward \(mean\)",  # skrl
        r"rewards0?/(step|frame)",  # rl_games
        r"AverageTestEpRet",  # Spinning Up
        r"AverageEpRet",
        r"train_rolling/mean",  # rl-algo-impls
        r"r_training",  # TorchRL's trainers
        r"r_evaluation",
    )
]


def return_metric(names: Iterable[str], secondary: Collection[str] = ()) -> str | None:
    """Guesses the return. A name in `secondary` is taken only if no other will do."""
    names = list(names)
    for group in ([name for name in names if name not in secondary], names):
        for pattern in _RETURNS:
            if found := next(filter(pattern.fullmatch, group), None):
                return found
    return None
