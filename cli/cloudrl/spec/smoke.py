"""Shortens an experiment to a smoke test, which shows that each configuration starts."""

from cloudrl.core.records import Run
from cloudrl.core.stop_rule import TIME
from cloudrl.spec.experiment import Experiment

_LONG_ENOUGH = f"{TIME} >= 30s"
_LONGEST = 600  # a later rule on the time is meant for the real runs


def as_smoke(experiment: Experiment, name: str) -> Experiment:
    has_time = any(rule.metric == TIME and rule.value <= _LONGEST for rule in experiment.stop_rules)
    changes = {
        "name": f"{name}-smoke",
        "stop": experiment.stop if has_time else [*experiment.stop, _LONG_ENOUGH],
        "retries": 0,
        "max_seeds": None,
        "wandb_mode": "disabled",
    }
    return experiment.model_copy(update=changes)


def one_for_each_configuration(runs: list[Run]) -> list[Run]:
    first: dict[str, Run] = {}
    for run in runs:
        first.setdefault(run.configuration, run)
    return list(first.values())
