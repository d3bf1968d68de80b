"""Splits a metric's name into words, and sorts the words by what they say."""

from __future__ import annotations

import re

_WORD = re.compile(
    r"[Ff]1(?!\d)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+?(?=loss|error)|[A-Z]?[a-z]+|\d+|[^\W_]"
)


def words_of(text: str) -> list[str]:
    """Splits at punctuation, digits and capitals: `ValLoss_2` is val, loss and 2."""
    return [word.lower() for word in _WORD.findall(text)]


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


RETURN = vocabulary("return returns reward rewards")
EPISODE = vocabulary("episode episodic ep")
SUM = vocabulary("total sum cumulative cumul cum accumulated overall undiscounted")
MEAN = vocabulary(
    "mean avg average median running moving rolling smooth smoothed ema ewma last recent"
)
HELD_OUT = vocabulary(
    "eval evaluation evaluator test testing val valid validation greedy deterministic"
)
# Where or by whom a value was measured, which leaves what it is unchanged.
PLACE = HELD_OUT | vocabulary(
    "train training rollout rollouts collect collector exploration sampler runners monitor online "
    "env environment task game agent player team worker seed run episodes epoch batch global final "
    "charts metrics stat stats results summary scalars data info log logs custom"
)

LOSS = vocabulary(
    "loss losses error errors err cost costs regret perplexity ppl mse rmse mae mape nll wer cer "
    "bpc bpb fid"
)
TIME = vocabulary(
    "time times timing timings timer timers duration elapsed latency seconds secs sec ms "
    "wallclock walltime runtime profile profiling"
)
COUNT = vocabulary("n num number count counts counter calls len length size")
SPREAD = vocabulary("std stdev stddev sd var variance sem stderr deviation range iqr")
EXTREME = vocabulary("min max minimum maximum best worst highest lowest peak")
COEFFICIENT = vocabulary(
    "coef coefs coeff coefficient weight weights scale lr norm grad config hparams"
)
