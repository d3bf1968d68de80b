"""Numbers an experiment's archives: `NAME@N` holds the runs that its Nth reset set aside."""

from collections.abc import Iterable, Mapping

from cloudrl.core.records import Plan, Run

ARCHIVE_MARK = "@"  # which no experiment's name holds


def archive_name(experiment: str, number: int) -> str:
    return f"{experiment}{ARCHIVE_MARK}{number}"


def archive_numbers(
    plans: Iterable[Plan],
    recorded: Mapping[str, int] | None = None,
    removed: Mapping[str, str] | None = None,
) -> dict[str, int]:
    """Returns the number of the reset that archived each run, by key. `plans` are oldest first.

    `rm` may have deleted some plans, so the numbers that it `recorded` are kept and never reused.
    `removed` says when it removed each key, in the form of a plan's id.
    """
    numbers, removed = dict(recorded or {}), removed or {}
    current: dict[str, Run] = {}
    resets = max(numbers.values(), default=0)
    for plan in plans:
        replaced = [current.pop(run.id).key for run in _archived_by(plan, current)]
        # To submit a removed run again is no reset.
        if archived := [key for key in replaced if removed.get(key, plan.id) >= plan.id]:
            resets += 1
            numbers |= dict.fromkeys(archived, resets)
        current |= {run.id: run for run in plan.runs if run.key not in numbers}
    return numbers


def _archived_by(plan: Plan, current: dict[str, Run]) -> list[Run]:
    anew = {run.id: run.generation for run in plan.runs if run.generation}
    if anew and plan.settings.is_search:  # which starts over whole, whatever it goes on to try
        anew = dict.fromkeys(current, max(anew.values()))
    earlier = (current[id_] for id_ in anew if id_ in current)
    return [run for run in earlier if run.generation < anew[run.id]]
