"""Asks Optuna which configuration to try next."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from cloudrl.control.policies.search.history import Point
from cloudrl.core.errors import Refused

Method = Literal["bayes", "random", "grid"]

_RANDOM_TRIALS = 10
_TRIES = 10, 300  # of TPE and then of chance, for a point that is new
_EDGE = 1e-6  # an unbounded distribution has no value at the quantiles 0 and 1


class Result(NamedTuple):
    """The state and score of a trial on its first seed."""

    state: Literal["live", "finished", "lost"]
    score: float = 0  # if it was lost, where it was last checked
    checks: int = 0  # how many cutoffs it got to, if it was lost


def check_installed() -> None:
    import importlib.util

    if not importlib.util.find_spec("optuna"):
        raise Refused("A search needs cloudrl's `tune` extra. Run `pip install optuna`.")


class Proposer:
    """Proposes trials. `choices` has each axis's number of choices, or None if it is continuous."""

    def __init__(self, choices: Mapping[str, int | None], method: Method, seed: int = 0) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._choices, self._method, self._seed = choices, method, seed
        self._space: dict[str, Any] = {
            name: CategoricalDistribution(range(count))
            if count
            else FloatDistribution(_EDGE, 1 - _EDGE)
            for name, count in choices.items()
        }
        self._study = optuna.create_study(direction="maximize")
        self._told: dict[int, tuple[int, Result]] = {}  # by trial, with Optuna's number for it
        self._numbers = itertools.count()

    def tell(self, trial: int, point: Point, result: Result) -> None:
        from optuna.trial import TrialState, create_trial

        number, before = self._told.get(trial, (0, None))
        if before == result or (before and before.state != "live") or self._method != "bayes":
            return
        if before:  # a running trial takes no checks afterwards, so it is replaced
            self._study.tell(number, state=TrialState.FAIL)
        states = {
            "live": TrialState.RUNNING,
            "finished": TrialState.COMPLETE,
            "lost": TrialState.PRUNED,
        }
        made = create_trial(
            state=states[result.state],
            value=result.score if result.state == "finished" else None,
            intermediate_values={result.checks: result.score} if result.checks else None,
            params=point,
            distributions=self._space,
        )
        self._study.add_trial(made)
        self._told[trial] = next(self._numbers), result

    def candidates(self, trial: int) -> Iterator[Point]:
        """Yields points for this trial, until one is taken or the space seems used up."""
        from optuna.samplers import RandomSampler, TPESampler
        from optuna.trial import TrialState

        seed = self._seed * 100_003 + trial
        tpe = TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True, multivariate=True
        )
        samplers = {
            "bayes": (tpe, RandomSampler(seed)),
            "random": (RandomSampler(seed),) * 2,
            "grid": (),
        }
        for sampler, tries in zip(samplers[self._method], _TRIES, strict=False):
            self._study.sampler = sampler
            for _ in range(tries):
                asked = self._study.ask(self._space)
                self._study.tell(next(self._numbers), state=TrialState.FAIL)  # until it is told
                yield asked.params
        if all(self._choices.values()):
            for indexes in itertools.product(*(range(n or 0) for n in self._choices.values())):
                yield dict(zip(self._choices, indexes, strict=True))
