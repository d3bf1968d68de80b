"""Guesses which of a script's metrics is its return."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from cloudrl.core.metrics import words as kinds
from cloudrl.core.metrics.words import vocabulary, words_of


class _Known(NamedTuple):
    """Describes the name under which a library logs the return."""

    pattern: str
    beside: str = ""  # another name that it logs, where the first could be anybody's
    is_episodic: bool = False  # of whole training episodes, though its words do not say so

    def find(self, among: list[str], logged: list[str]) -> list[str]:
        if self.beside and not any(map(re.compile(self.beside).fullmatch, logged)):
            return []
        found = list(filter(re.compile(self.pattern).fullmatch, among))
        # Transformers logs one value twice: bare to its own file, and under `train/` to others.
        copies = {f"train/{name}" for name in found}
        return [name for name in found if name not in copies]


# The first that fits a log settles it. A reward with and without a KL penalty are both taken.
_KNOWN = (
    _Known(r"(charts/)?episodic_return"),  # CleanRL and the example
    _Known(r"rollout/ep_rew_mean"),  # Stable-Baselines3
    _Known(r"env_runners/episode_return_mean"),  # RLlib
    _Known(r"env_runners/episode_reward_mean"),
    _Known(r"episode_reward_mean"),
    _Known(r"monitor/episode_return"),  # Stable-Baselines3's monitor files
    _Known(r"eval/episode_reward", beside=r"eval/walltime"),  # Brax
    _Known(r"episode/score", beside=r"episode/sum_abs_reward"),  # DreamerV3
    _Known(r"Reward / Total reward \(mean\)", is_episodic=True),  # skrl
    _Known(r"rewards0?/(step|frame)", beside=r"rewards0?/time"),  # rl_games
    _Known(r"AverageTestEpRet"),  # Spinning Up
    _Known(r"train_rolling/mean", is_episodic=True),  # rl-algo-impls
    _Known(r"Train(ing)?/mean_reward", beside=r"Train(ing)?/mean_episode_length"),  # RSL-RL
    _Known(r"critic/(rewards|score)/mean", beside=r"actor/reward_kl_penalty"),  # verl
    _Known(r"critic/rewards/mean"),
    _Known(r"(train/)?objective/(rlhf_reward|scores)"),  # TRL's PPO and online DPO
    _Known(r"(train/)?reward", beside=r"(train/)?completion(s/mean)?_length"),  # its GRPO and RLOO
    _Known(r"(train/)?reward", beside=r"(train/)?response_length"),  # OpenRLHF
)
# These give way to any name that reads as a return.
_LAST_RESORTS = (
    _Known(r"rewards0?/(step|frame)", is_episodic=True),  # rl_games
    _Known(r"r_training"),  # TorchRL's trainers
    _Known(r"r_evaluation"),
    _Known(r"eprewmean"),  # OpenAI Baselines
    _Known(r"(collector|evaluator)_step/reward_mean"),  # DI-engine
    _Known(r"(eval\w*/)?d4rl_normalized_score|eval\w*[/_]normali[sz]ed_return"),  # offline RL
)
# In training a reward model, TRL and OpenRLHF log its mean output, which no policy earned.
_REWARD_MODEL = _Known(r".*(mean_reward|reward_mean)", beside=r"(train/)?(chosen_reward|margin)")

_OF_EPISODE, _RETURN, _SUM, _REWARD, _SCORE = range(5)  # wordings, the most explicit first
_SHORT = vocabulary("r rew ret score")  # these mean a return only beside "episode"
_PLAIN = kinds.RETURN | _SHORT | kinds.EPISODE | kinds.SUM | kinds.MEAN | kinds.PLACE
_PLAIN |= vocabulary("per raw true extrinsic returned")
_OF_REWARDS = kinds.MEAN | kinds.SUM  # as in `mean_reward`, which is no stage's name
_QUANTILE = re.compile(r"(p|q|top)_?\d+", re.IGNORECASE)
_OTHER_QUANTITY = (
    kinds.LOSS | kinds.TIME | kinds.COUNT | kinds.SPREAD | kinds.EXTREME | kinds.COEFFICIENT
)


class _Reading(NamedTuple):
    """Holds what a name says about being the return. The likelier of two sorts first."""

    has_owner: bool  # an unknown namespace or a number may make it one task's or agent's
    is_held_out: bool
    wording: int
    length: int


def return_candidates(names: Iterable[str], secondary: Collection[str] = ()) -> list[str]:
    """Lists the names that are equally likely to be the return, the best first.

    A name in `secondary` is taken only if no other will do. The order of `names` has no effect.
    """
    return list(_candidates(frozenset(names), frozenset(secondary)))


@lru_cache(maxsize=256)  # the runs of an experiment mostly log the same names
def _candidates(logged: frozenset[str], secondary: frozenset[str]) -> list[str]:
    names = sorted(logged)
    for group in ([name for name in names if name not in secondary], names):
        found = (
            _first_known(_KNOWN, group, names)
            or _by_words(set(group).difference(_REWARD_MODEL.find(group, names)))
            or _first_known(_LAST_RESORTS, group, names)
        )
        if found:
            return found
    return []


def return_metric(names: Iterable[str], secondary: Collection[str] = ()) -> str | None:
    """Returns the first of `return_candidates`, if there is one."""
    return next(iter(return_candidates(names, secondary)), None)


def may_be_return(name: str) -> bool:
    """Returns whether this name could be taken for the return in some log."""
    return bool(_read(name) or _known_as(name))


def is_episode_return(name: str) -> bool:
    """Returns whether the name surely means the return of whole training episodes."""
    if any(known.is_episodic for known in _known_as(name)):
        return True
    reading = _read(name)
    is_own = reading is not None and not reading.is_held_out and not reading.has_owner
    return is_own and not kinds.EPISODE.isdisjoint(words_of(name))


def _known_as(name: str) -> list[_Known]:
    return [known for known in (*_KNOWN, *_LAST_RESORTS) if re.fullmatch(known.pattern, name)]


def _first_known(table: Iterable[_Known], among: list[str], logged: list[str]) -> list[str]:
    return next(filter(None, (known.find(among, logged) for known in table)), [])


def _by_words(names: Iterable[str]) -> list[str]:
    """Picks names by their words. An episode's return rules out what may be a step's reward."""
    read = sorted((reading, name) for name in names if (reading := _read(name)))
    settled = {
        each.is_held_out for each, _ in read if each.wording == _OF_EPISODE and not each.has_owner
    }
    return [
        name
        for each, name in read
        if each.wording == _OF_EPISODE or each.is_held_out not in settled
    ]


@lru_cache(maxsize=4096)
def _read(name: str) -> _Reading | None:
    """Reads a name as a return, which it is only if every word is accounted for.

    Unknown words may stand only in a namespace before it, as the name of a task or an agent does.
    """
    parts, words = name.split("/"), set(words_of(name))
    heads = kinds.RETURN | _SHORT if words & kinds.EPISODE else kinds.RETURN
    at = [index for index, part in enumerate(parts) if heads.intersection(words_of(part))]
    if not at or not all(map(_is_plain, parts[at[-1] :])):
        return None
    owners = [part for part in parts[: at[-1]] if not _is_plain(part)]
    # A bare "reward" also names a stage of training and a network, of which anything is measured.
    first = words_of(parts[at[-1]])[0]
    is_explicit = bool(words & kinds.EPISODE) or "return" in words or first in _OF_REWARDS
    if any(_names_a_quantity(part) or not (is_explicit or _is_label(part)) for part in owners):
        return None
    has_owner = bool(owners) or any(word.isdigit() for word in words)
    return _Reading(has_owner, bool(words & kinds.HELD_OUT), _wording(words), len(words))


def _wording(words: set[str]) -> int:
    if words & kinds.EPISODE:
        return _SCORE if "score" in words else _OF_EPISODE
    return _RETURN if "return" in words else _SUM if words & kinds.SUM else _REWARD


def _is_plain(part: str) -> bool:
    return all(word in _PLAIN or word.isdigit() for word in words_of(part))


def _is_label(part: str) -> bool:
    """Returns whether a namespace says that it is a task or an agent: `Pong-v5`, `my_env`."""
    return bool(re.search(r"-v\d+$", part)) or words_of(part)[-1] in kinds.PLACE


def _names_a_quantity(part: str) -> bool:
    """Returns whether a namespace is a quantity, as `StepTime` is and `TimePilot` is not."""
    words = [*words_of(part.lower()), words_of(part)[-1]]
    return bool(_QUANTILE.fullmatch(part)) or not _OTHER_QUANTITY.isdisjoint(words)
