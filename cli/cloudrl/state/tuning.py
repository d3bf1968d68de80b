"""What `tune` returns."""

from dataclasses import dataclass, field
from typing import Any

from cloudrl.state.status import Status


@dataclass(frozen=True)
class Trial:
    """A configuration that a search tried, with its mean score on the seeds that it has had."""

    number: int
    params: dict[str, Any]
    state: str  # live, finished, pruned or failed
    score: float | None
    seeds: int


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

    @property
    def succeeded(self) -> bool:
        """Whether it has a confirmed pick. A trial that failed is only a bad trial."""
        return not self.problem and bool(self.best and self.best.score is not None)

    def to_json(self) -> dict[str, Any]:
        picks = {"best": self.best, "defaults": self.defaults}
        return super().to_json() | {key: pick and vars(pick) for key, pick in picks.items()}


def no_effect(axes: list[str]) -> str:
    return (
        f"No value of {' or '.join(axes)} is best: trials with other values gave identical curves. "
        "Check that the script reads it."
    )
