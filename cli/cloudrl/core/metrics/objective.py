"""Pairs a metric with the direction in which it is better, which its name may imply."""

from __future__ import annotations

import re
from typing import Iterable, Literal, NamedTuple

from cloudrl.core.metrics import words as kinds
from cloudrl.core.metrics.returns import may_be_return
from cloudrl.core.metrics.words import vocabulary, words_of

Mode = Literal["max", "min"]

_WIN = vocabulary("win wins winrate won profit")
_LOWER = kinds.LOSS | vocabulary("failure failures violation violations collision collisions")
_HIGHER = kinds.RETURN | _WIN
_HIGHER |= vocabulary("score scores accuracy accuracies acc success successes solved f1 auc")
# These may follow the head word, and leave it the head: `error_rate`, `loss/critic`.
_QUALIFIERS = kinds.PLACE | kinds.MEAN | kinds.SUM | kinds.EPISODE | kinds.EXTREME
_QUALIFIERS |= vocabulary(
    "rate percent pct count step iter top k abs l policy pi actor critic value v vf q qf td "
    "function model objective surrogate reconstruction recon normalized normalised"
)
# Behind a loss, these make it something else. Any other word only says which loss it is.
_NO_LOSS = kinds.COEFFICIENT | vocabulary(
    "reduction decrease drop improvement saving savings limit budget entropy values learning"
)
_NEGATIONS = vocabulary("neg negative negated minus inv non not no")
_SPELT_OUT_LOSS = re.compile(r"cross.?entropy|neg(ative)?.?log.?likelihood", re.IGNORECASE)
_PREPOSITIONS = vocabulary("per to until at on vs with without under before after")


class Objective(NamedTuple):
    """Says what runs or checkpoints are scored by, as far as the user has chosen."""

    metric: str | None = None  # None is the return
    mode: Mode | None = None  # None leaves it to the metric's name

    @property
    def direction(self) -> Mode:
        return self.mode or mode_of(self.metric or "return") or "max"

    @property
    def maximises(self) -> bool:
        return self.direction == "max"

    @property
    def is_direction_known(self) -> bool:
        return bool(self.mode or mode_of(self.metric or "return"))

    def over(self, others: Iterable[Objective]) -> Objective:
        """Fills in a missing metric or mode from the first of the others that has one."""
        others = list(others)
        metric = next((each.metric for each in (self, *others) if each.metric), None)
        return Objective(metric, self.mode).with_mode_from(others)

    def with_mode_from(self, others: Iterable[Objective]) -> Objective:
        """Takes a missing mode from the first of the others that gives one for the same metric."""
        modes = (each.mode for each in (self, *others) if each.mode and self._is_about(each.metric))
        return Objective(self.metric, next(modes, None))

    def _is_about(self, metric: str | None) -> bool:
        named = [name for name in (self.metric, metric) if name]
        return metric == self.metric or (len(named) == 1 and may_be_return(named[0]))


def mode_of(name: str) -> Literal["min", "max"] | None:
    """Returns "min" or "max" by the name's last word that is not a qualifier, or else None."""
    if may_be_return(name):
        return "max"
    parts = [_subject(words_of(part)) for part in _SPELT_OUT_LOSS.sub("_loss_", name).split("/")]
    while parts and not parts[-1]:
        parts.pop()
    if not parts:
        return None
    *modifiers, head = parts[-1]
    words = {word for part in parts for word in part}
    if _NEGATIONS.intersection(modifiers) or words & kinds.SPREAD:
        return None
    is_a_part = words & _LOWER and not words & _NO_LOSS and head not in _HIGHER  # as in `loss_kl`
    if head in _LOWER or is_a_part:
        return None if words & _WIN else "min"  # beside a win, a loss is a defeat
    if head not in _HIGHER or words & (kinds.TIME | kinds.COEFFICIENT):
        return None
    if head.startswith("score") and not _HIGHER.issuperset(modifiers):
        return None  # a Brier score is better low
    # `loss/accuracy` is an accuracy, but `loss/reward` may be the loss of a reward model.
    return None if _LOWER.intersection(words if head in kinds.RETURN else modifiers) else "max"


def _subject(words: list[str]) -> list[str]:
    """Drops qualifiers and what follows a preposition: `cost_per_success` is a cost."""
    end = next((n for n, word in enumerate(words) if n and word in _PREPOSITIONS), len(words))
    return [word for word in words[:end] if word not in _QUALIFIERS and not word.isdigit()]
