"""Defines what a report knows beyond its runs: the searches and the stages that led to them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cloudrl.analysis.importances import Importances, importances
from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.search_axes import SearchAxis
from cloudrl.core.records import Run, Settings
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.status import RunStatus
from cloudrl.state.tuning import Trial, Tuning

_JSON_KEYS = ("experiment", "variant", "task", "space", "fixed", "seeds", "pick", "has_best_trial")
_TUNING_KEYS = ("tasks", "budget", "budget_used", "best", "defaults", "problem")


@dataclass(frozen=True)
class Search:
    """Describes one search, as far as it has come."""

    experiment: str
    variant: str | None
    task: dict[str, str]  # if it is for one task of several
    axes: list[SearchAxis]
    fixed: dict[str, str]  # the parameters that all its runs had
    seeds: list[int]  # on which its trials ran
    pick: dict[str, Any] | None
    trials: list[Trial]  # the best first
    has_best_trial: bool
    tuning: Tuning  # what `tune` and `status` say of it, without its runs
    settings: ReportSettings  # by which it scores
    scores: dict[str, float]  # these two are as in a `SearchSummary`
    scales: dict[str, list[float]]

    @property
    def space(self) -> dict[str, str]:
        return {axis.name: axis.written for axis in self.axes}

    @cached_property
    def importances(self) -> Importances:
        if not self.has_best_trial:
            return Importances(0, problem="the trials cannot be ranked")
        return importances(self.axes, self.trials, self.tuning.maximises)

    def scores_like(self, settings: ReportSettings, metric: str) -> bool:
        """Tells whether a report with these settings gives runs the scores that the search did."""
        ours, theirs = ((it.score, it.last, it.inner_seeds) for it in (self.settings, settings))
        objective = metric, settings.objective.direction
        is_same_objective = objective == (self.tuning.metric, self.tuning.mode)
        return ours == theirs and is_same_objective and not settings.normalize

    def to_json(self) -> dict[str, Any]:
        tuning = self.tuning.to_json()
        return {
            **{key: getattr(self, key) for key in _JSON_KEYS},
            **{key: tuning[key] for key in _TUNING_KEYS},
            "trials": [vars(trial) for trial in self.trials],
            "importances": vars(self.importances),
        }


@dataclass(frozen=True)
class Absent:
    """Stands for a run that a stage lacks. `status` is that of the run which it waits for."""

    run: Run
    settings: Settings
    experiment: str  # of that run
    status: RunStatus


@dataclass(frozen=True)
class Background:
    """Holds what lies behind one experiment's runs."""

    searches: list[Search] = field(default_factory=list)  # its own, or those of an earlier stage
    absent: list[Absent] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checkpoint: str | None = None  # which of each parent's it starts from: best, latest or all


def search_references(
    searches: Iterable[Search], runs: Iterable[ScoredRun]
) -> dict[str, tuple[float, float]] | None:
    """Returns the scale of each task, if these are the fresh runs of one search on several."""
    known = {(it.experiment, id_): ends for it in searches for id_, ends in it.scales.items()}
    found: dict[str, tuple[float, float]] = {}
    for run in runs:
        if not (ends := known.get((run.experiment, run.status.id))):
            return None
        if found.setdefault(run.task or "", (ends[0], ends[1])) != tuple(ends):
            return None
    return found if len(found) > 1 else None
