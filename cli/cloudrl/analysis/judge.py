"""Gives or withholds each verdict of a report. Pure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from cloudrl.analysis import objections
from cloudrl.analysis.measures import Measure
from cloudrl.analysis.ranks import rank_test
from cloudrl.analysis.scoring import ScoredRun, Scores, at_same_shares, at_same_steps
from cloudrl.analysis.sequential import Rounds, follow
from cloudrl.analysis.significance import ALPHA, Moments, holm, welch
from cloudrl.analysis.statistics import (
    FAILURES,
    FEW_SEEDS,
    FEWEST_SEEDS,
    Comparison,
    Objection,
    Pair,
    compare,
)

# Another way to line two groups' curves up, and what it means if a lead does not hold in it.
Alignment = tuple[Callable[..., Scores | None], Objection]


def _alignments(measure: Measure) -> Sequence[Alignment]:
    if measure.rule.kind != "final":
        return (
            (measure.at_same_length, objections.ROWS_AS_STEPS),
            (measure.at_same_rate, objections.UNLIKE_RATES),
        )
    if measure.last:
        return ()
    return (
        (at_same_steps, objections.UNLIKE_STEPS),
        (partial(at_same_shares, from_zero=True), objections.UNLIKE_LENGTHS),
        (partial(at_same_shares, from_zero=False), objections.UNLIKE_LENGTHS),
    )


class Verdict(NamedTuple):
    winner: int | None = None
    p: float | None = None
    p_corrected: float | None = None
    withheld: str | None = None
    remedy: str | None = None


class Judge:
    def __init__(
        self,
        groups: Sequence[Sequence[ScoredRun]],
        tasks: Sequence[str | None],
        measure: Measure,
        rounds: Rounds | None = None,
    ) -> None:
        """Take each group's runs, with those that have no score, and each group's task."""
        self._by_ranks = measure.rule.kind == "steps-to"
        self._maximise = maximise = measure.maximise and not self._by_ranks
        self._alignments = _alignments(measure)
        self._rounds, self._groups = rounds, groups
        self._is_final = measure.rule.kind == "final"
        self._runs = [[run for run in runs if run.score is not None] for runs in groups]
        self._scores = [[run.score for run in runs if run.score is not None] for runs in groups]
        self._versions = [{run.code_version for run in runs} for runs in self._runs]
        found = enumerate(map(objections.to_group, self._runs))
        self.barred = {index: objection for index, objection in found if objection}
        seen: dict[str | None, list[float]] = {}
        for task, runs, scores in zip(tasks, self._runs, self._scores, strict=True):
            seen.setdefault(task, []).extend([*scores, *(x for run in runs for x in run.extremes)])
        worst = {task: min(values) if maximise else max(values) for task, values in seen.items()}
        self._worst = [worst[task] for task in tasks]
        self._at_worst = [
            scores + [worst[task] for run in runs if run.failed]
            for scores, task, runs in zip(self._scores, tasks, groups, strict=True)
        ]

    def within_tasks(self, pairs: Sequence[Pair]) -> list[Comparison]:
        barred = {pair: objection for pair in pairs if (objection := self._objection(*pair))}
        comparisons = compare(
            self._scores, pairs, self._maximise, barred, self._at_worst, self._by_ranks
        )
        if self._rounds and pairs:
            comparisons = self._at_each_look(self._rounds, comparisons, barred)
        for index, each in enumerate(comparisons):
            loser = each.b if each.winner == each.a else each.a
            if each.winner is not None:
                doubt = self._objection_to_lead([each.winner], [loser], len(pairs))
                comparisons[index] = each.withhold(doubt) if doubt else each
        return comparisons

    def _at_each_look(
        self, rounds: Rounds, comparisons: list[Comparison], barred: dict[Pair, Objection]
    ) -> list[Comparison]:
        """Replace the verdicts of a single look with those of the planned ones."""
        groups = []
        for runs in self._groups:
            ended = {r.status.seed: r.score for r in runs if r.score is not None or r.failed}
            scores = (ended[seed] for seed in takewhile(ended.__contains__, rounds.seeds))
            groups.append([math.nan if score is None else score for score in scores])
        pairs = [(each.a, each.b) for each in comparisons]
        standings = follow(rounds, groups, pairs, self._maximise, self._worst, self._by_ranks)
        found = []
        for each, (winner, p, following, is_doubted) in zip(comparisons, standings, strict=True):
            if objection := barred.get((each.a, each.b)):
                found.append(
                    replace(each, next_seeds=following) if objection == FEW_SEEDS else each
                )
                continue
            needed = None if winner is not None else each.seeds_needed
            new = Comparison(
                each.a,
                each.b,
                each.difference,
                each.ci,
                each.p,
                None,
                winner,
                needed,
                p,
                next_seeds=following,
            )
            found.append(new.withhold(FAILURES) if is_doubted else new)
        return found

    def across_tasks(
        self, configurations: Sequence[Sequence[int]], pairs: Sequence[Pair]
    ) -> list[Verdict]:
        """Judge pairs of configurations, each of which has a group for every task."""

        def scores(index: int, of: list[list[float]] = self._scores) -> list[list[float]]:
            return [of[group] for group in configurations[index]]

        verdicts, tests = {}, {}
        for a, b in pairs:
            found = map(self._objection, configurations[a], configurations[b])
            if objection := next(filter(None, found), None):
                verdicts[a, b] = Verdict(None, None, None, *objection)
            else:
                tests[a, b] = rank_test(scores(a), scores(b))
        all_p = np.array([test.p for test in tests.values()])

        def survives_failures(place: int, winner: int, loser: int) -> bool:
            if scores(winner, self._at_worst) == scores(winner):
                return True
            lead, p = rank_test(scores(winner, self._at_worst), scores(loser))
            corrected = holm(np.where(np.arange(len(all_p)) == place, p, all_p))[place]
            return bool(corrected < ALPHA) and (lead > 0) == self._maximise

        for place, (pair, corrected) in enumerate(zip(tests, holm(all_p).tolist(), strict=True)):
            lead, p = tests[pair]
            winner, loser = pair if (lead > 0) == self._maximise else pair[::-1]
            if corrected >= ALPHA:
                verdicts[pair] = Verdict(None, p, corrected)
            elif not survives_failures(place, winner, loser):
                verdicts[pair] = Verdict(None, p, corrected, *FAILURES)
            elif doubt := self._objection_to_lead(
                configurations[winner], configurations[loser], len(pairs)
            ):
                verdicts[pair] = Verdict(None, p, corrected, *doubt)
            else:
                verdicts[pair] = Verdict(winner, p, corrected)
        return [verdicts[pair] for pair in pairs]

    def _objection(self, a: int, b: int) -> Objection | None:
        if objection := self.barred.get(a) or self.barred.get(b):
            return objection
        if objection := objections.to_translations([*self._runs[a], *self._runs[b]]):
            return objection
        is_one_experiment = self._runs[a][0].experiment == self._runs[b][0].experiment
        if is_one_experiment and len(self._versions[a] | self._versions[b]) > 1:
            return objections.DIFFERENT_CODE
        return FEW_SEEDS if min(len(self._runs[a]), len(self._runs[b])) < FEWEST_SEEDS else None

    def _objection_to_lead(
        self, leaders: Sequence[int], others: Sequence[int], pairs: int
    ) -> Objection | None:
        """Object to a win, on one task or several, that rests on failures or on alignment."""
        if self._half_failed(leaders):
            return objections.HALF_FAILED
        # A final score is already read at common steps. In the others, the rate of logging can
        # bias every pair alike, which leaves this check as the only test.
        level = ALPHA if self._is_final else ALPHA / pairs
        groups = list(zip(leaders, others, strict=True))
        for align, objection in self._alignments:
            aligned = [align(self._runs[a], self._runs[b]) for a, b in groups]
            as_scored = ([self._scores[a], self._scores[b]] for a, b in groups)
            tasks = [new or old for new, old in zip(aligned, as_scored, strict=True)]
            if any(aligned) and not self._first_leads(tasks, level):
                return objection
        return None

    def _first_leads(self, tasks: Sequence[Scores], level: float) -> bool:
        """Test the two lists of scores that each task has."""
        ours, theirs = zip(*tasks, strict=True)
        if not all((*ours, *theirs)):
            return False
        if self._by_ranks or len(tasks) > 1:
            lead, p = rank_test(ours, theirs)
        else:
            test = welch(Moments.of(ours), Moments.of(theirs))
            lead, p = test.gap[0], test.p[0]
        return p < level and (lead > 0) == self._maximise

    def _half_failed(self, groups: Sequence[int]) -> bool:
        scored = sum(len(self._scores[group]) for group in groups)
        return sum(len(self._at_worst[group]) for group in groups) >= 2 * scored
