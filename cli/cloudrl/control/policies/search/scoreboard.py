"""Scores and ranks a search's trials, and learns from the first how long its runs are."""

from dataclasses import dataclass, replace
from statistics import fmean

from cloudrl.analysis.scoring import are_alike
from cloudrl.control.policies.search.design import Design
from cloudrl.control.policies.search.history import FIRST_TRIALS, Facts, History, Key, Outcome

SAME_LENGTH = 1.25  # the ratio within which runs count as equally long


@dataclass(frozen=True)
class Scoreboard:
    """A view of a history, which follows it as it grows."""

    design: Design
    history: History

    def first_runs(self) -> dict[Key, Outcome]:
        """Gives the outcomes of the trials' runs on their first seed."""
        seed = self.design.seeds[0]
        return {key: each for key, each in self.history.outcomes.items() if key.seed == seed}

    def first_outcomes(self, trial: int) -> list[Outcome]:
        """Gives a trial's outcome on each task, with its first seed."""
        seed = self.design.seeds[0]
        return [self.history.outcomes[Key(trial, task, seed)] for task in range(self.design.tasks)]

    def live_trials(self) -> int:
        return len({key.trial for key, each in self.first_runs().items() if each.state == "live"})

    def finishers(self) -> list[int]:
        unscored = {key.trial for key, each in self.first_runs().items() if each.score is None}
        return [trial for trial in range(len(self.history.trials)) if trial not in unscored]

    def finished_by_task(self) -> list[tuple[Outcome, ...]]:
        """Gives the finishers' first outcomes on each task, or nothing if there is no finisher."""
        return list(zip(*map(self.first_outcomes, self.finishers()), strict=True))

    def scores(self, trial: int, seeds: list[int]) -> list[float | None]:
        """Scores each of these seeds that has ended on every task; None if it failed."""
        outcomes, tasks = self.history.outcomes, range(self.design.tasks)
        found = ([outcomes.get(Key(trial, task, seed)) for task in tasks] for seed in seeds)
        ended = (
            list(filter(None, runs)) for runs in found if all(r and r.state != "live" for r in runs)
        )
        return list(map(self.over_tasks, ended))

    def over_tasks(self, runs: list[Outcome]) -> float | None:
        """Makes one score of a run on each task. None unless all have a score."""
        scores = [run.score for run in runs if run.score is not None]
        if len(scores) < len(runs):
            return None
        return fmean(map(self.scaled, range(len(scores)), scores))

    def scaled(self, task: int, score: float) -> float:
        """Puts a score on the scale that several tasks share."""
        if self.design.tasks == 1:
            return score
        low, high = self.scale(task)
        return (score - low) / (high - low)

    def scale(self, task: int) -> list[float]:
        """Returns the scores that count as 0 and as 1 on a task."""
        if self.history.facts.scales:
            return self.history.facts.scales[task]
        own = (each.score for key, each in self.first_runs().items() if key.task == task)
        scores = [score for score in own if score is not None] or [0]
        low, high = min(scores), max(scores)
        return [low, high if high > low else low + (abs(low) or 1)]

    def ranked(self, trials: list[int], seeds: list[int]) -> list[int]:
        """Orders trials, the best first: by how many of these seeds finished, then by mean."""

        def merit(trial: int) -> tuple[int, float]:
            scores = [score for score in self.scores(trial, seeds) if score is not None]
            return len(scores), fmean(scores or [0])

        return sorted(trials, key=merit, reverse=True)

    def length(self, task: int) -> float | None:
        """Returns the steps of a full run, once they are known."""
        return self.design.max_step or self.history.facts.lengths.get(str(task))

    def learnt(self) -> Facts:
        """Returns the history's facts, with what its finished runs add to them."""
        facts, tasks = replace(self.history.facts, uneven=self._uneven()), self.design.tasks
        if len(facts.lengths) == tasks and (facts.scales or tasks == 1):
            return facts
        finished = {k: o for k, o in self.first_runs().items() if o.score is not None}
        lengths = {
            str(key.task): each.step for key, each in reversed(finished.items()) if each.step > 0
        }
        facts = replace(facts, lengths=lengths | facts.lengths)
        enough = len(self.finishers()) >= FIRST_TRIALS and tasks > 1
        return replace(facts, scales=list(map(self.scale, range(tasks)))) if enough else facts

    def _uneven(self) -> dict[str, float]:
        """Finds the tasks on which a trial's values change its steps, as a batch size may."""
        found = {}
        for task, runs in enumerate(self.finished_by_task()):
            counts = [len(run.points) for run in runs]
            if not are_alike([run.step for run in runs], SAME_LENGTH):
                found[str(task)] = float(counts[0]) if are_alike(counts, SAME_LENGTH) else 0
        return found
