"""What `tune` returns, and how that is read from a search's stored result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cloudrl.core.records import decode
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RequestStatus, Status


@dataclass(frozen=True)
class Trial:
    """A configuration that a search tried, with its mean score on the seeds that it has had."""

    number: int
    params: dict[str, Any]
    state: str  # live, finished, pruned, failed, or unfinished if its search stopped first
    score: float | None
    seeds: int
    likely_score: float | None = None  # of a pruned one, had it gone on

    @property
    def has_ended(self) -> bool:
        return self.state not in ("live", "unfinished")


@dataclass(frozen=True)
class Pick:
    """A configuration. With several tasks, its scores are means of normalised ones."""

    params: dict[str, Any]
    tuning_score: float | None  # on the seeds that chose it, which flatter it
    score: float | None = None  # on fresh seeds
    ci: tuple[float, float] | None = None
    seeds: list[int] = field(default_factory=list)  # the fresh ones
    trial: int | None = None
    submit: str | None = None  # the line that runs it
    no_effect: list[str] = field(default_factory=list)  # axes where other values gave its curves


@dataclass(frozen=True)
class Tuning(Status):
    """A search's runs, and its leader or its pick."""

    budget: float = 0
    budget_used: float = 0
    trials: int = 0
    tasks: int = 1
    metric: str | None = None
    mode: str = "max"  # which way the metric is better
    maximises: bool = True  # whether a higher score is, which over several tasks it always is
    best: Pick | None = None
    defaults: Pick | None = None  # the script with no axis set, if that was asked for
    winner: str | None = None  # "tuned" or "defaults"
    verdict: str | None = None
    problem: str | None = None  # why it did not reach its end
    remedy: str | None = None  # where giving the same command again would not help
    has_pick: bool = False  # `best` is no longer only the leader
    is_unconfirmed_pick: bool = False  # `best` is final, and the next stage gives it fresh seeds

    @property
    def succeeded(self) -> bool:
        """Whether it has a confirmed pick. A trial that failed is only a bad trial."""
        has_pick = self.best and (self.best.score is not None or self.is_unconfirmed_pick)
        return not self.problem and bool(has_pick)

    def to_json(self) -> dict[str, Any]:
        picks = {"best": self.best, "defaults": self.defaults}
        return super().to_json() | {key: pick and vars(pick) for key, pick in picks.items()}


def no_effect(axes: list[str]) -> str:
    return (
        f"No value of {' or '.join(axes)} is best: trials with other values gave identical curves. "
        "Check that the script reads it."
    )


@dataclass(frozen=True)
class SearchSummary:
    """What a search stores as its result."""

    result: dict[str, Any]  # the fields that `Tuning` adds to a status
    generation: int  # of its runs
    succeeded: int  # how many of them had
    trials: list[dict[str, Any]]  # the best first
    has_pick: bool
    has_best_trial: bool
    scores: dict[str, float]  # by run id
    notes: list[str]  # for a report
    # Over several tasks: by the id of each run on a fresh seed, the scores that count as 0 and 1.
    scales: dict[str, list[float]] = field(default_factory=dict)

    @property
    def picked(self) -> dict[str, Any] | None:
        """The value of each axis in the pick, if it is made."""
        if not (self.has_pick and (best := self.result["best"])):
            return None
        return next(trial.params for trial in self.ranked_trials if trial.number == best["trial"])

    @property
    def ranked_trials(self) -> list[Trial]:
        return [decode(Trial, trial) for trial in self.trials]

    def tuning(self, status: Status, request: RequestStatus | None = None) -> Tuning:
        """Adds the result to a status. The latest `request` may say why the search stopped."""
        picks = {key: _pick(self.result[key]) for key in ("best", "defaults")}
        data = vars(status) | self.result | picks | {"has_pick": self.picked is not None}
        tuning = decode(Tuning, data)
        return _as_ended(tuning, request) if request else tuning


def with_request(status: Status, request: RequestStatus, summary: dict[str, Any]) -> Status:
    """Adds a request to a status, which for a search makes a `Tuning` of it."""
    status = replace(status, request=replace(request, result=summary.get("result", request.result)))
    if request.policy != "search":
        return status
    if summary:
        return decode(SearchSummary, summary).tuning(status, request)
    return _as_ended(Tuning(**vars(status)), request)


def _as_ended(tuning: Tuning, request: RequestStatus) -> Tuning:
    if request.is_cut_short and not tuning.succeeded:
        return replace(tuning, problem=request.reason, remedy=None)
    return tuning


def own_runs(views: Sequence[RunView], summary: dict[str, Any]) -> list[RunView]:
    """Leaves out the runs of an earlier search, and ended ones that a study no longer asks for."""
    generation = summary.get("generation")
    own = (view for view in views if generation in (None, view.run.generation))
    return [view for view in own if view.held or not view.run.retired]


def _pick(data: dict[str, Any] | None) -> Pick | None:
    return decode(Pick, data | {"ci": data["ci"] and tuple(data["ci"])}) if data else None


def stored_summary(requests: Requests) -> SearchSummary | None:
    """Reads what the latest search has stored of its result."""
    summaries = (requests.result(id_).summary for id_ in requests.latest("search"))
    return next((decode(SearchSummary, each) for each in summaries if each), None)
