"""Measures how often a search's parameters are said to matter: `python -m benchmarks.importances`.

It plays the product's searches, with their pruning and their race, on made-up scores. Of the axes,
`a` matters most, `b` and the choice `c` matter only in the scene "three", and `u` and `v` never do.
"""

import argparse
import itertools
import math

import numpy as np

from cloudrl.analysis.importances import importances
from cloudrl.analysis.search_axes import SearchAxis
from cloudrl.control.policies.search.cutoffs import Cutoffs
from cloudrl.control.policies.search.design import Design
from cloudrl.control.policies.search.history import Facts, History, Outcome
from cloudrl.control.policies.search.proposer import Proposer
from cloudrl.control.policies.search.strategy import Strategy
from cloudrl.core.pruning import value_at
from cloudrl.state.tuning import Trial

CHOICES = {"a": None, "b": None, "c": 3, "u": None, "v": None}
AXES = [SearchAxis(k, "", tuple(map(str, range(n or 0))), (0, 1)) for k, n in CHOICES.items()]
STEPS = np.arange(1.0, 11)


def peak(place, width):
    return math.exp(-(((place - 0.7) / width) ** 2))


# What matters in each scene, and a run's score before its luck, or NaN if it crashes.
SCENES = {
    "noise": ("", lambda p: 0.5),
    "one": ("a", lambda p: peak(p["a"], 0.3)),
    "narrow": ("a", lambda p: peak(p["a"], 0.08)),
    "cliff": ("a", lambda p: p["a"] if p["a"] < 0.7 else math.nan),
    "three": ("abc", lambda p: peak(p["a"], 0.3) + 0.5 * p["b"] + 0.3 * (p["c"] == 1)),
}


def outcome(level, pruning, rng):
    if math.isnan(level):
        return Outcome("failed")
    values = (level + rng.normal(0, 0.1)) * STEPS / 10 + rng.normal(0, 0.02, len(STEPS))
    points = np.column_stack([STEPS, values])
    for step, cutoff in pruning.cutoffs if pruning else ():
        if not pruning.passes(value_at(points, step, pruning.window), cutoff):
            return Outcome("pruned", None, points[: int(step)])
    return Outcome("finished", values[-1], points)


def searched(scene, method, budget, seed):
    """Returns the trials of a search that runs four at a time."""
    history, rng = History(facts=Facts("return")), np.random.default_rng(seed)
    design = Design(budget, [1, 2, 3, 4, 5], [], finished_is_whole=True)
    strategy = Strategy(design, history, Proposer(CHOICES, method, seed), lambda point: point)
    while step := strategy.next_step(4):
        history.add(step)
        for key, pruning in step.runs.items():
            level = SCENES[scene][1](history.trials[key.trial])
            history.outcomes[key] = outcome(level, pruning, rng)
    trials, likely = [], Cutoffs(strategy.board).likely_scores()
    for number, point in enumerate(history.trials):
        scores = [s for s in strategy.board.scores(number, design.seeds) if s is not None]
        state = strategy.board.first_outcomes(number)[0].state
        mean = np.mean(scores) if scores else None
        trials.append(Trial(number, point, state, mean, len(scores), likely.get(number)))
    return trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=100, help="the rule was chosen below 30")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.repeats)
    for scene, method, budget in itertools.product(SCENES, ("random", "bayes"), (16, 40)):
        searches = [searched(scene, method, budget, seed) for seed in seeds]
        named = [list(importances(AXES, trials, True).shares) for trials in searches]
        real = SCENES[scene][0]
        shares = {
            "a useless axis named": [bool(set(each) - set(real)) for each in named],
            "another put before a": ["a" in each[1:] for each in named],
            **{f"{axis} named": [axis in each for each in named] for axis in real},
        }
        figures = ", ".join(f"{what} {np.mean(each):.1%}" for what, each in shares.items())
        print(f"{scene}, {method}, {np.mean(list(map(len, searches))):.0f} trials: {figures}")


if __name__ == "__main__":
    main()
