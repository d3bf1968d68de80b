"""What a selector on the command line takes, and what it says when it takes nothing."""

import pytest

from cloudrl.core.errors import Refused
from cloudrl.core.records import Run
from cloudrl.spec.selectors import select

RUNS = [
    Run("ab01", 1, {"env": "A", "learning-rate": 0.001}, [], variant="PPO"),
    Run("ab02", 2, {"env": "A", "learning-rate": 0.01}, [], variant="PPO"),
    Run("cd03", 1, {"env": "A", "learning-rate": 0.0003}, [], variant="SAC"),
]


@pytest.mark.parametrize(
    ("selector", "why"),
    [
        ("lr=0.001", "no key 'lr'. Did you mean 'learning-rate'?"),
        ("colour=red", "no key 'colour'. The keys are variant, learning-rate, seed, env."),
        ("learning_rate=0.001", "Did you mean 'learning-rate'?"),
        ("learning-rate=0.1", "The values of learning-rate are 0.0003, 0.001, 0.01."),
        ("variant=DQN", "The variants are PPO, SAC."),
        ("variant=SAC,seed=2", "The values of seed are 1."),
        ("learning-rate=1e-2,seed=1", "1e-2 fits 1, seed=1 fits 2, but none has them all."),
        ("seed=1,seed=2", "none has them all"),
        ("seed=1,2", "'2' is no KEY=VALUE"),
        ("ab", "2 run ids start with 'ab'"),
        ("", "Name one like ab01"),
        # The live page reads these, but they must not make `rm` or `cancel` take anything.
        ("seed>=1", "only the live page compares"),
        ("seed<2", "only the live page compares"),
        ("state=failed", "no key 'state'"),
        ("-seed=1", "no key '-seed'"),
        ("failed", "Name one like"),
        ("ppo", "Name one like"),
    ],
)
def test_a_selector_that_takes_nothing_says_why(selector, why):
    with pytest.raises(Refused) as refusal:
        select(RUNS, ["cd", selector])

    assert why in str(refusal.value)
