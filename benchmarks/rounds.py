"""Replays `--seeds 5 --max-seeds 20` on simulated scores: `python -m benchmarks.rounds`.

A cell has 4,000 studies, or 800 with 30 configurations. It gives the share that names a false
winner, and the mean seeds of a configuration:

    Tied configurations  Gaussian    Two-peaked  Skewed
    2                    3.3%, 12.4  4.6%, 11.4  1.5%, 12.9
    6                    1.4%, 13.2  2.1%, 13.2  0.2%, 13.1
    30                   0.1%, 13.4  1.0%, 13.2  0.0%, 12.5

A true gap of 2 standard deviations between two configurations is found in 99.9%, with 8.2 seeds.
"""

import argparse
import itertools

import numpy as np

from benchmarks.calibration import DRAWS, gaussian
from cloudrl.analysis.sequential import Rounds, follow

ROUNDS = Rounds.of(list(range(20)), 5)


def replay(table):
    """Adds seeds as the policy does. Returns the (winner, loser) pairs, and the mean seeds used."""
    pairs = list(itertools.combinations(range(len(table)), 2))
    counts, wanted = None, [ROUNDS.looks[0]] * len(table)
    while wanted != counts:
        counts = list(wanted)
        standings = follow(ROUNDS, [row[:n] for row, n in zip(table, counts, strict=True)], pairs)
        for pair, standing in zip(pairs, standings, strict=True):
            for index in pair:
                wanted[index] = max(wanted[index], standing.next_seeds or 0)
    decided = ((s.winner, pair) for s, pair in zip(standings, pairs, strict=True))
    return [(w, sum(pair) - w) for w, pair in decided if w is not None], np.mean(counts)


def measure(draw, levels, reports):
    """Returns how often a winner is false, how often the first beats the second, and the seeds."""
    rng, found = np.random.default_rng(len(levels)), []
    for _ in range(reports):
        wins, seeds = replay((draw(rng, (len(levels), 20)) + np.array(levels)[:, None]).tolist())
        found.append([any(levels[a] <= levels[b] for a, b in wins), (0, 1) in wins, seeds])
    return np.mean(found, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--reports", type=int, default=4000, help="a fifth of it for 30")
    reports = parser.parse_args().reports
    for count, draw in itertools.product((2, 6, 30), DRAWS):
        false, _, seeds = measure(draw, [0] * count, reports if count < 30 else reports // 5)
        print(f"{count} tied, {draw.__name__}: {false:.1%} false, {seeds:.1f} seeds", flush=True)
    for gap in (1, 2):
        _, power, seeds = measure(gaussian, [gap, 0], reports)
        print(f"A gap of {gap} SD: found in {power:.1%}, with {seeds:.1f} seeds")


if __name__ == "__main__":
    main()
