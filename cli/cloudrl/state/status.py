"""What the commands print with --json, and what the Python API returns."""

from dataclasses import dataclass, field
from typing import Any

from cloudrl.model.records import State
from cloudrl.state.cost import Quote

UNSUCCESSFUL: tuple[State, ...] = ("failed", "timed_out", "cancelled", "interrupted")


@dataclass(frozen=True)
class RunStatus:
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
    waited: float | None = None  # seconds, for a run that is pending on Batch
    checkpoints: list[dict[str, Any]] = field(default_factory=list)  # the best first
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Status:
    experiment: str
    project: str
    store: str
    runs: list[RunStatus]
    started: int = 0
    requests: list[dict[str, Any]] = field(default_factory=list)  # of a dry run
    quotes: list[Quote] = field(default_factory=list)  # for what this call started
    spent: list[float] | None = None  # USD so far, at least and at most

    @property
    def succeeded(self) -> bool:
        return all(run.state == "succeeded" for run in self.runs)

    def to_json(self) -> dict[str, Any]:
        runs, quotes = ([vars(each) for each in items] for items in (self.runs, self.quotes))
        return {**vars(self), "runs": runs, "quotes": quotes}


@dataclass(frozen=True)
class Overview:
    experiment: str
    project: str
    store: str
    queue: str
    submitted: float  # Unix time
    states: dict[State, int]
