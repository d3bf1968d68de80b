"""Tells which of a search's parameters mattered, and how much.

The shares are Optuna's PED-ANOVA, its one evaluator that needs no further package and draws no
random numbers. They add up to 1 even where the scores are noise, and TPE's habit of keeping to
the values of a good trial gives a useless parameter a large one. So a parameter is named only if a
Gaussian process explains the trials' ranks far better with it than without. How the trials were
proposed does not change that likelihood. `benchmarks/importances.py` measures both.
"""

import importlib.util
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np

from cloudrl.analysis.search_axes import SearchAxis
from cloudrl.analysis.significance import Array
from cloudrl.state.tuning import Trial

FEWEST_TRIALS = 15
# The first, which range most widely. At 150, OpenBLAS used threads, which a busy machine stalls.
MOST_TRIALS = 120

_BEST_SHARE = 0.25  # of the trials, which PED-ANOVA compares with all
_EVIDENCE = 5.0  # in log-likelihood
_REACHES = (math.inf, 1.5, 0.5, 0.15)  # along an axis, within which trials score alike
_NOISES = (0.03, 0.15, 0.6)  # a score's own variance, over that which the parameters explain

Places = tuple[tuple[float, ...], ...]  # of each trial, by axis


@dataclass(frozen=True)
class Importances:
    trials: int  # how many they rest on
    shares: dict[str, float] = field(default_factory=dict)  # of those that mattered; largest first
    unclear: list[str] = field(default_factory=list)  # those that cannot be told from luck
    problem: str | None = None  # why nothing can be said


def importances(
    axes: Sequence[SearchAxis], trials: Sequence[Trial], maximises: bool
) -> Importances:
    ended = sorted((trial for trial in trials if trial.has_ended), key=lambda trial: trial.number)
    ended = ended[:MOST_TRIALS]
    if (count := len(ended)) < FEWEST_TRIALS:
        return Importances(count, problem=f"that takes {FEWEST_TRIALS} ended trials, not {count}")
    if all(trial.score is None for trial in ended):
        return Importances(count, problem="no trial has a score")
    if not importlib.util.find_spec("optuna"):
        return Importances(count, problem="that needs Optuna. Run `pip install optuna`")
    places = tuple(tuple(axis.places([t.params[axis.name] for t in ended])) for axis in axes)
    return _worked_out(tuple(axes), places, _ranks(ended, maximises))


def _ranks(trials: Sequence[Trial], maximises: bool) -> tuple[float, ...]:
    """Ranks the trials, the worst first: those that failed, then by score or likely score."""

    def merit(trial: Trial) -> tuple[bool, float]:
        score = trial.likely_score if trial.score is None else trial.score
        turned = -math.inf if score is None else score if maximises else -score
        return trial.state != "failed", turned

    merits = list(map(merit, trials))
    ordered = sorted(merits)
    return tuple(ordered.index(each) + ordered.count(each) / 2 for each in merits)


@lru_cache(maxsize=64)  # the live page asks again whenever a run changes its state
def _worked_out(
    axes: tuple[SearchAxis, ...], places: Places, ranks: tuple[float, ...]
) -> Importances:
    evidence = _evidence(axes, places, np.array(ranks))
    names = [axis.name for axis, gain in zip(axes, evidence, strict=True) if gain > _EVIDENCE]
    every = _shares(axes, places, np.array(ranks)) if names else {}
    shares = {name: float(share) for name, share in every.items() if name in names}
    return Importances(len(ranks), shares, [axis.name for axis in axes if axis.name not in names])


def _evidence(axes: Sequence[SearchAxis], places: Places, ranks: Array) -> list[float]:
    """Returns how much less likely the ranks are without each axis, when the rest are refitted."""
    if not ranks.std():
        return [0] * len(axes)
    gaps = [
        np.not_equal.outer(own, own) / 4 if axis.choices else np.subtract.outer(own, own) ** 2
        for axis, own in zip(axes, places, strict=True)
    ]
    values = (ranks - ranks.mean()) / ranks.std()

    @cache
    def fit(reaches: tuple[float, ...]) -> float:
        distances = sum(gap / reach**2 for gap, reach in zip(gaps, reaches, strict=True))
        alike = np.exp(-distances / 2) + 1  # the 1 allows for an unknown mean
        return max(
            _log_likelihood(alike + noise * np.eye(len(values)), values) for noise in _NOISES
        )

    def improved(reaches: tuple[float, ...], without: int | None = None) -> tuple[float, ...]:
        while True:
            free = (n for n in range(len(axes)) if n != without)
            near = (_with(reaches, n, reach) for n in free for reach in _REACHES)
            if (better := max([reaches, *near], key=fit)) == reaches:
                return reaches
            reaches = better

    best = improved((math.inf,) * len(axes))
    return [fit(best) - fit(improved(_with(best, n, math.inf), n)) for n in range(len(axes))]


def _with(reaches: tuple[float, ...], index: int, reach: float) -> tuple[float, ...]:
    return (*reaches[:index], reach, *reaches[index + 1 :])


def _log_likelihood(covariance: Array, values: Array) -> float:
    """Returns that of normal values, at the likeliest multiple of this covariance."""
    from scipy.linalg import solve_triangular  # type: ignore[import-untyped]

    root = np.linalg.cholesky(covariance)
    spread = np.mean(solve_triangular(root, values, lower=True) ** 2)
    return float(-len(values) / 2 * np.log(spread) - np.log(root.diagonal()).sum())


def _shares(axes: Sequence[SearchAxis], places: Places, ranks: Array) -> dict[str, float]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, BaseDistribution] = {
        axis.name: CategoricalDistribution(range(len(axis.choices)))
        if axis.choices
        else FloatDistribution(0, 1)
        for axis in axes
    }
    # Optuna's versions name the best share differently, but all keep the trials that tie with it.
    is_good = (ranks >= np.quantile(ranks, 1 - _BEST_SHARE)) & (ranks > ranks.min())
    study = optuna.create_study(direction="maximize")
    for value, *point in zip(is_good, *places, strict=True):
        params = dict(zip(space, point, strict=True))
        trial = optuna.trial.create_trial(value=float(value), params=params, distributions=space)
        study.add_trial(trial)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
