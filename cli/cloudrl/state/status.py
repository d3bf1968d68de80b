"""What the Python API returns, and the commands print with --json."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cloudrl.core.records import FINISHED, State
from cloudrl.state.cost import Quote
from cloudrl.state.run_view import RunView

UNSUCCESSFUL: tuple[State, ...] = ("failed", "timed_out", "cancelled", "interrupted")

_URGENCY = {"running": 0, "failed": 1, "timed_out": 1, "interrupted": 2, "succeeded": 3}


@dataclass(frozen=True)
class RunStatus:
    """One run, and how it stands."""

    id: str
    seed: int | None
    params: dict[str, Any]
    command: list[str]
    state: State
    attempts: int
    exit_code: int | None
    reason: str | None
    path: str
    seconds: float | None
    step: int | None
    metrics: dict[str, float | str]  # the last value of each; "nan" and "inf" are text
    last_lines: list[str]  # of a run that did not succeed
    cause: str | None = None  # of its failure in one line: the exception or signal, if known
    waited: float | None = None  # seconds, for a run that is pending on Batch
    checkpoints: list[dict[str, Any]] = field(default_factory=list)  # the best first
    warnings: list[str] = field(default_factory=list)
    held: bool = False  # a job is executing it, or is going to
    owner: str | None = None  # who last submitted it
    remedy: str | None = None  # the flags of `resume` that would help
    variant: str | None = None
    role: str | None = None  # in a search: "tuning" or "confirming"
    trial: int | None = None
    # Of its latest attempt, where measured: `peak_memory` and `gpu_memory` in MiB, `cpus` as the
    # mean of cores, and `gpu` as a mean percentage.
    usage: dict[str, float] = field(default_factory=dict)
    requested: dict[str, float] = field(default_factory=dict)  # `cpus`, `memory`, `gpus`, `nodes`
    steps_per_second: float | None = None  # of a running run
    remaining: float | None = None  # seconds, estimated for a running run
    stale: str | None = None  # what has changed since it finished


@dataclass(frozen=True)
class RequestStatus:
    """How the work that one command asked for stands."""

    id: str
    policy: str  # sweep, rounds, search, stage or study
    state: str  # running, done, stopped, or lost if its controller has died
    reason: str | None  # why it stopped
    result: dict[str, Any] = field(default_factory=dict)  # what its policy has decided
    controller: str | None = None  # where that is, in a sentence, while it has a job

    @property
    def is_cut_short(self) -> bool:
        return self.state in ("stopped", "lost")

    @property
    def problems(self) -> list[str]:
        """Why a stage could not start some of its runs, or a study write its figure."""
        return list(self.result.get("problems", ()))


@dataclass(frozen=True)
class Outlook:
    """What a submission does with each of the runs that it asks for."""

    kept: int = 0  # finished and current, or under way
    new: int = 0  # to start, or to go on with
    stale: int = 0  # to archive and redo
    waiting: int = 0  # kept if a search picks the same values again
    why: dict[str, int] = field(default_factory=dict)  # how many runs each change makes stale
    seconds: float | None = None  # that the new and stale ones take together, going by the others

    @property
    def is_idle(self) -> bool:
        return not (self.new or self.stale)

    def __str__(self) -> str:
        waiting = f", {self.waiting:,} kept if the pick stays the same" if self.waiting else ""
        return f"{self.kept:,} kept, {self.new:,} new, {self.stale:,} stale{waiting}"


@dataclass(frozen=True)
class Status:
    """An experiment's runs, and what a call did with them."""

    experiment: str
    project: str
    store: str
    runs: list[RunStatus]
    started: int = 0
    requests: list[dict[str, Any]] = field(default_factory=list)  # of a dry run
    quotes: list[Quote] = field(default_factory=list)  # for what this call started
    spent: list[float] | None = None  # USD so far, at least and at most
    billed: bool = False  # `spent` applies, so that None there means unknown
    dry_run: bool = False
    detached: bool = False  # the call started runs, or found them, and did not wait
    experiments: list["Status"] = field(default_factory=list)  # if it is of several
    remaining: float | None = None  # seconds until its last run ends, estimated
    request: RequestStatus | None = None  # the latest that drove these runs
    stage: str | None = None  # of a study
    searched: str | None = None  # the variant and task that a study's search is for
    outlook: Outlook | None = None  # of a dry run
    waits_for: str | None = None  # the stage whose picks or runs this one still needs
    stale_remedies: list[str] = field(default_factory=list)  # what to do about its stale runs

    @classmethod
    def joined(cls, statuses: Sequence["Status"]) -> "Status":
        """Makes one status of several experiments': the first one's name, with the runs of all."""
        return statuses[0] if len(statuses) == 1 else cls.of_several(statuses)

    @classmethod
    def of_several(cls, statuses: Sequence["Status"]) -> "Status":
        """Like `joined`, but it lists even a lone one under `experiments`."""
        first = statuses[0]
        return Status(
            *(first.experiment, first.project, first.store),
            runs=[run for each in statuses for run in each.runs],
            started=sum(each.started for each in statuses),
            requests=[request for each in statuses for request in each.requests],
            quotes=[quote for each in statuses for quote in each.quotes],
            dry_run=first.dry_run,
            detached=first.detached,
            experiments=list(statuses),
            request=first.request,
        )

    @property
    def is_study(self) -> bool:
        """Whether `experiments` are the parts of a study."""
        return bool(self.experiments and self.experiments[0].stage)

    @property
    def succeeded(self) -> bool:
        """Whether every run has, and no more were due."""
        if (it := self.request) and it.policy != "sweep" and (it.is_cut_short or it.problems):
            return False
        if self.experiments:
            return all(each.succeeded for each in self.experiments)
        return all(run.state in FINISHED for run in self.runs)

    def to_json(self) -> dict[str, Any]:
        runs, quotes = ([vars(each) for each in items] for items in (self.runs, self.quotes))
        data = {**vars(self), "runs": runs, "quotes": quotes}
        data |= {key: data[key] and vars(data[key]) for key in ("request", "outlook")}
        parts = [each.to_json() for each in data.pop("experiments")]
        return data | {"experiments": parts} if parts else data


@dataclass(frozen=True)
class Overview:
    """One experiment in a listing."""

    experiment: str
    project: str
    store: str
    queue: str
    submitted: float  # Unix time
    states: dict[State, int]
    owner: str | None = None  # several are joined by commas
    held: int = 0  # how many of its runs are live
    spent: list[float] | None = None  # as in `Status`, where it was asked for
    billed: bool = False
    size: int | None = None  # bytes, where it was asked for; without its code and inputs
    archives: list[str] = field(default_factory=list)  # the names of what --reset set aside
    stages: list[str] = field(default_factory=list)  # of a study, whose runs are counted together


AnyRun = TypeVar("AnyRun", RunStatus, RunView)


def most_urgent(runs: Sequence[AnyRun], count: int | None) -> list[AnyRun]:
    """Picks the runs that a reader most needs to see, and keeps them in their order."""
    ranked = sorted(range(len(runs)), key=lambda index: _URGENCY.get(runs[index].state, 4))
    return [runs[index] for index in sorted(ranked[:count])]
