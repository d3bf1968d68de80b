"""Which of a script's metrics is its return."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Best first: CleanRL and the example, Stable-Baselines3, RLlib now and before, then any other.
_RETURNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(charts/)?episodic_return",
        r"rollout/ep_rew_mean",
        r"env_runners/episode_(return|reward)_mean",
        r"episode_reward_mean",
        r".*(episod(e|ic)_(return|reward)(_mean)?|ep_rew_mean)",
        r"(.*[/_])?(return|reward)(_mean)?",
    )
]


def return_metric(names: Iterable[str]) -> str | None:
    names = list(names)
    return next((name for pattern in _RETURNS for name in names if pattern.fullmatch(name)), None)
