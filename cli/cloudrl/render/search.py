"""A search in words."""

from collections.abc import Iterator
from typing import Any

from cloudrl.experiment.labels import shown
from cloudrl.render.tables import number
from cloudrl.state.tuning import Pick, Tuning


def configuration(params: dict[str, Any]) -> str:
    return ",".join(f"{key}={shown(value)}" for key, value in params.items())


def standing(tuning: Tuning, rank: str = "Leader") -> str:
    if best := tuning.best:
        return f"{_used(tuning)} {rank}: {configuration(best.params)} ({number(best.tuning_score)})"
    return _used(tuning)


def outcome(tuning: Tuning) -> Iterator[str]:
    best = tuning.best
    if not best or best.score is None:
        yield standing(tuning)
        return
    yield _used(tuning)
    yield f"Best: {configuration(best.params)}"
    scale = f", normalised over {tuning.tasks} tasks" if tuning.tasks > 1 else ""
    chosen_on = f"{number(best.tuning_score)} on those that chose it"
    yield f"{tuning.metric}{scale}: {_score(best)} ({chosen_on})"
    if tuning.defaults and tuning.defaults.score is not None:
        yield f"With no axis set: {_score(tuning.defaults)}"
    yield from filter(None, [tuning.verdict])
    yield f"To run it: {best.submit}"


def _used(tuning: Tuning) -> str:
    return f"Budget: {tuning.budget_used:.1f} of {tuning.budget:g} runs, in {tuning.trials} trials."


def _score(pick: Pick) -> str:
    interval = f" [{number(pick.ci[0])}, {number(pick.ci[1])}]" if pick.ci else ""
    seeds = f"{len(pick.seeds)} fresh seeds" if pick.seeds[1:] else "1 fresh seed"
    return f"{number(pick.score)}{interval} on {seeds}"
