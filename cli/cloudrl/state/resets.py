"""The archives of an experiment: `NAME@N` is the runs that its Nth reset set aside. Pure."""

from collections.abc import Iterable

from cloudrl.model.records import Plan, Run

ARCHIVE_MARK = "@"  # which no experiment's name holds


def archive_name(experiment: str, number: int) -> str:
    return f"{experiment}{ARCHIVE_MARK}{number}"


def archive_numbers(plans: Iterable[Plan]) -> dict[str, int]:
    """Numbers the reset that archived each run, by the run's key. `plans` are oldest first."""
    numbers: dict[str, int] = {}
    current: dict[str, Run] = {}
    resets = 0
    for plan in plans:
        if archived := _archived_by(plan, current):
            resets += 1
            numbers |= {current.pop(run.id).key: resets for run in archived}
        current |= {run.id: run for run in plan.runs if run.key not in numbers}
    return numbers


def _archived_by(plan: Plan, current: dict[str, Run]) -> list[Run]:
    anew = {run.id: run.generation for run in plan.runs if run.generation}
    if anew and plan.settings.is_search:  # which starts over whole, whatever it goes on to try
        anew = dict.fromkeys(current, max(anew.values()))
    earlier = (current[id_] for id_ in anew if id_ in current)
    return [run for run in earlier if run.generation < anew[run.id]]
