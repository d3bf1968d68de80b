"""Joins a search's stored decisions with its runs' outcomes, and ranks its trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from cloudrl.analysis.statistics import Objection
from cloudrl.control.policies.search.cutoffs import Cutoffs
from cloudrl.control.policies.search.doubts import are_copies, doubt
from cloudrl.control.policies.search.history import DEFAULTS, History, Key, Outcome, Point, Step
from cloudrl.control.policies.search.journal import Journal, Specification
from cloudrl.control.policies.search.outcomes import find_metric, read_outcome
from cloudrl.control.policies.search.proposer import Proposer
from cloudrl.control.policies.search.space import Space
from cloudrl.control.policies.search.strategy import Strategy
from cloudrl.core.metrics.objective import Objective
from cloudrl.core.pruning import Pruning
from cloudrl.core.records import Run
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.spec.stored import from_data
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.tuning import Trial


class Search:
    """One search. With `proposes` it can also decide on new trials, which needs Optuna."""

    def __init__(
        self, reader: StateReader, specification: Specification, proposes: bool = False
    ) -> None:
        self.reader, self.specification, self.design = reader, specification, specification.design
        self.experiment = from_data(specification.experiment)
        self.space = Space(
            self.experiment, specification.task_keys, specification.is_sweep, specification.nested
        )
        self.settings = ReportSettings(**specification.scoring)
        if self.settings.objective.maximises != self.design.maximise:  # its decisions stand
            objective = Objective(self.settings.metric, "max" if self.design.maximise else "min")
            self.settings = self.settings.with_objective(objective)
        self.journal = Journal(reader, specification.generation)
        self.history = History()
        self.runs: dict[Key, Run] = {}
        self._tried: set[str] = set()
        self._read: dict[Key, int] = {}  # the attempt whose outcome is known
        self._proposes = proposes
        self._start_strategy()

    @property
    def spent(self) -> float:
        """The budget that ended runs have used."""
        ended = (key for key, each in self.history.outcomes.items() if each.state != "live")
        return round(sum(map(self.strategy.budget.cost, ended)), 6)

    @property
    def is_confirming(self) -> bool:
        """Whether its latest decision was to try a pick on fresh seeds."""
        return any(key.seed in self.design.fresh for key in list(self.runs)[-1:])

    def catch_up(self) -> list[Key]:
        """Takes in the decisions that are new in the store, and returns their runs."""
        return [key for step in self.journal.new_steps() for key in self._add(step)]

    def decide(self, room: int, record: bool = True) -> bool:
        """Makes the next decision, if one is due. False if none is, or another tuner made it."""
        step = self.strategy.next_step(room)
        if step and record and not self.journal.append(step):
            self._start_strategy()  # which forgets the proposals that were not taken
            return False
        return bool(step and self._add(step))

    def read_outcomes(self, ended: Mapping[Key, RunView], live: Iterable[Key] = ()) -> None:
        """Reads the outcomes of runs that have newly ended, and resets those of the `live` ones."""
        for key in live:
            self.history.outcomes[key] = Outcome()
            self._read.pop(key, None)
        facts = self.history.facts
        first = next((view for view in ended.values() if view.state == "succeeded"), None)
        if first and not facts.metric:
            metric = find_metric(self.reader, first, self.settings)
            facts = self.history.facts = replace(facts, metric=metric)
            self._read.clear()  # of failures, whose steps can now be counted
        new = {key: view for key, view in ended.items() if self._read.get(key) != view.attempts}

        def read(view: RunView) -> Outcome:
            return read_outcome(self.reader, view, facts.metric, self.settings)

        self.history.outcomes |= zip(new, self.reader.map(read, new.values()), strict=True)
        self._read |= {key: view.attempts for key, view in new.items()}

    def follow(self, views: Mapping[str, RunView]) -> None:
        """Reads the stored decisions, and the runs' outcomes if the search knows its metric."""
        self.catch_up()
        if self.history.facts.metric:
            self.read_ended(self.views_of(views))

    def read_ended(self, own: Mapping[Key, RunView]) -> None:
        """Reads the outcomes that the runners have recorded."""
        settled = {key: v for key, v in own.items() if v.settled and v.state != "cancelled"}
        self.read_outcomes(settled, live=[key for key, view in own.items() if view.held])

    def run(self, key: Key, point: Point | None, pruning: Pruning | None = None) -> Run:
        records = self.reader.records
        folder = f"{records.store.url}/{records.project}/{records.name}"
        run = self.space.run(key, point, pruning, key.seed in self.design.fresh, folder)
        return replace(run, generation=self.specification.generation)

    def views_of(self, views: Mapping[str, RunView]) -> dict[Key, RunView]:
        """Selects the views of this search's runs, leaving out those from before a reset."""
        found = ((key, views.get(run.id)) for key, run in self.runs.items())
        return {k: v for k, v in found if v and v.run.generation == self.specification.generation}

    def params(self, trial: int) -> dict[str, Any]:
        return {
            key: value.meaning
            for key, value in self.space.values(self.history.trials[trial]).items()
        }

    def idle_axes(self, trial: int) -> list[str]:
        """Lists the axes on which other trials differ from this one, and gave the same curves."""
        board, own = self.strategy.board, self.params(trial)
        copies = [
            self.params(other)
            for other in board.finishers()
            if are_copies(board.first_outcomes(trial), board.first_outcomes(other))
        ]
        return [axis for axis in own if any(other[axis] != own[axis] for other in copies)]

    def scores(self, trial: int, seeds: list[int]) -> list[float]:
        """Gives the scores in the metric's own direction, or normalised over several tasks."""
        found = (score for score in self.strategy.board.scores(trial, seeds) if score is not None)
        return list(map(self._unturned, found))

    def trials(self) -> list[Trial]:
        """Lists the trials, the best first."""
        found, seeds = [], self.design.seeds
        likely = Cutoffs(self.strategy.board).likely_scores()
        for number in self.strategy.board.ranked(list(range(len(self.history.trials))), seeds):
            first = (Key(number, task, seeds[0]) for task in range(self.design.tasks))
            states = {self.history.outcomes[key].state for key in first}
            state = next((it for it in ("failed", "pruned", "live") if it in states), "finished")
            scores = self.scores(number, seeds)
            mean = fmean(scores) if scores else None
            estimate = self._unturned(likely[number]) if number in likely else None
            found.append(Trial(number, self.params(number), state, mean, len(scores), estimate))
        return found

    def _unturned(self, score: float) -> float:
        return -score if self.design.tasks == 1 and not self.settings.maximises else score

    def _add(self, step: Step) -> list[Key]:
        self.history.add(step)
        self._tried |= set(map(self.space.meaning, step.trials))
        for key, pruning in step.runs.items():
            point = None if key.trial == DEFAULTS else self.history.trials[key.trial]
            self.runs[key] = self.run(key, point, pruning)
        return list(step.runs)

    def _start_strategy(self) -> None:
        self._tried = set(map(self.space.meaning, self.history.trials))
        proposer = (
            Proposer(self.space.choices, self.specification.method) if self._proposes else None
        )
        self.strategy = Strategy(self.design, self.history, proposer, self._settle, self._doubt)

    def _doubt(self, trials: Sequence[Sequence[Outcome]], is_final: bool) -> Objection | None:
        return doubt(trials, self.settings.objective, self.history.facts.metric or "", is_final)

    def _settle(self, point: Point) -> Point | None:
        is_new = self.space.meaning(point) not in self._tried
        self._tried.add(self.space.meaning(point))
        return point if is_new else None
