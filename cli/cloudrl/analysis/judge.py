"""Gives or withholds each verdict of a report. Pure."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from cloudrl.analysis import across_tasks, objections
from cloudrl.analysis.scoring import ScoredRun, at_same_shares, at_same_steps
from cloudrl.analysis.significance import ALPHA, Moments, welch
from cloudrl.analysis.statistics import (
    FAILURES,
    FEW_SEEDS,
    FEWEST_SEEDS,
    Comparison,
    Objection,
    Pair,
    compare,
)

# Other ways to line two groups' curves up. A lead must hold in each.
_ALIGNMENTS = (
    (at_same_steps, objections.UNLIKE_STEPS),
    (partial(at_same_shares, from_zero=True), objections.UNLIKE_LENGTHS),
    (partial(at_same_shares, from_zero=False), objections.UNLIKE_LENGTHS),
)


class Verdict(NamedTuple):
    winner: int | None = None
    p_corrected: float | None = None
    withheld: str | None = None
    remedy: str | None = None


class Judge:
    def __init__(
        self,
        groups: Sequence[Sequence[ScoredRun]],
        tasks: Sequence[str | None],
        *,
        maximise: bool,
        check_steps: bool,
    ) -> None:
        """Take each group's runs, with those that have no score, and each group's task."""
        self._maximise = maximise
        self._alignments = _ALIGNMENTS if check_steps else ()
        self._runs = [[run for run in runs if run.score is not None] for runs in groups]
        self._scores = [[run.score for run in runs if run.score is not None] for runs in groups]
        self._versions = [{run.code_version for run in runs} for runs in self._runs]
        found = enumerate(map(objections.to_group, self._runs))
        self.barred = {index: objection for index, objection in found if objection}
        seen: dict[str | None, list[float]] = {}
        for task, runs, scores in zip(tasks, self._runs, self._scores, strict=True):
            seen.setdefault(task, []).extend([*scores, *(x for run in runs for x in run.extremes)])
        worst = {task: min(values) if maximise else max(values) for task, values in seen.items()}
        self._at_worst = [
            scores + [worst[task] for run in runs if run.failed]
            for scores, task, runs in zip(self._scores, tasks, groups, strict=True)
        ]

    def within_tasks(self, pairs: Sequence[Pair]) -> list[Comparison]:
        barred = {pair: objection for pair in pairs if (objection := self._objection(*pair))}
        comparisons = compare(self._scores, pairs, self._maximise, barred, self._at_worst)
        for index, each in enumerate(comparisons):
            loser = each.b if each.winner == each.a else each.a
            if each.winner is not None and (doubt := self._objection_to_lead(each.winner, loser)):
                comparisons[index] = each.withhold(doubt)
        return comparisons

    def across_tasks(self, configurations: Sequence[Sequence[int]], a: int, b: int) -> Verdict:
        """Judge configuration `a` against `b`. Each has a group for every task."""
        for pair in zip(configurations[a], configurations[b], strict=True):
            if objection := self._objection(*pair):
                return Verdict(None, None, *objection)

        def lead(ours: int, theirs: int, our_scores: list[list[float]]) -> float:
            z = across_tasks.lead(
                [our_scores[group] for group in configurations[ours]],
                [self._scores[group] for group in configurations[theirs]],
            )
            return z if self._maximise else -z

        z = lead(a, b, self._scores)
        p = across_tasks.rank_sum_p(z, len(configurations))
        if p >= ALPHA:
            return Verdict(None, p)
        winner, loser = (a, b) if z > 0 else (b, a)
        at_worst = max(0, lead(winner, loser, self._at_worst))
        if across_tasks.rank_sum_p(at_worst, len(configurations)) >= ALPHA:
            return Verdict(None, p, *FAILURES)
        if self._half_failed(configurations[winner]):
            return Verdict(None, p, *objections.HALF_FAILED)
        for align, objection in self._alignments:
            aligned = (
                align(self._runs[ours], self._runs[theirs])
                or [self._scores[ours], self._scores[theirs]]
                for ours, theirs in zip(configurations[winner], configurations[loser], strict=True)
            )
            z = across_tasks.lead(*zip(*aligned, strict=True))
            if (z > 0) != self._maximise or across_tasks.rank_sum_p(z, 2) >= ALPHA:
                return Verdict(None, p, *objection)
        return Verdict(winner, p)

    def _objection(self, a: int, b: int) -> Objection | None:
        if objection := self.barred.get(a) or self.barred.get(b):
            return objection
        is_one_experiment = self._runs[a][0].experiment == self._runs[b][0].experiment
        if is_one_experiment and len(self._versions[a] | self._versions[b]) > 1:
            return objections.DIFFERENT_CODE
        return FEW_SEEDS if min(len(self._runs[a]), len(self._runs[b])) < FEWEST_SEEDS else None

    def _objection_to_lead(self, leader: int, other: int) -> Objection | None:
        """Object to a win by a group that mostly fails, or that depends on the steps scored."""
        if self._half_failed([leader]):
            return objections.HALF_FAILED
        for align, objection in self._alignments:
            if scores := align(self._runs[leader], self._runs[other]):
                test = welch(Moments.of(scores[:1]), Moments.of(scores[1:]))
                if test.p[0] >= ALPHA or (test.gap[0] > 0) != self._maximise:
                    return objection
        return None

    def _half_failed(self, groups: Sequence[int]) -> bool:
        scored = sum(len(self._scores[group]) for group in groups)
        return sum(len(self._at_worst[group]) for group in groups) >= 2 * scored
