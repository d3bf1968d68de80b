"""Prints a study by stage: how it stands, what came of submitting it, or what would."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.console import Console
from rich.console import Group as Renderables
from rich.text import Text

from cloudrl.spec.labels import varying
from cloudrl.state.status import Outlook, Status, most_urgent
from cloudrl.state.tuning import Tuning, no_effect
from cloudrl.ui import run_text, search_text
from cloudrl.ui.status_text import Stage
from cloudrl.ui.terminal import status as terminal
from cloudrl.ui.terminal import tables
from cloudrl.ui.terminal.status import err, out

_MOST_RUNNING = 10  # rows for each part
_MOST_EXPLAINED = 3  # runs of each part


def print_study_status(
    study: Status, most_rows: int | None, columns: Sequence[str], in_full: bool
) -> None:
    """Prints a summary, with the running runs. `in_full` shows each part as an experiment."""
    for part in study.experiments:
        if in_full and part.runs:
            terminal.print_status(part, most_rows=most_rows, columns=columns)
            out.print()
        elif running := [run for run in part.runs if run.state == "running"][:_MOST_RUNNING]:
            out.print(tables.plain(part.experiment, "bold"))
            table = tables.runs_table(running, varying(part.runs), out.width, columns)
            out.print(Renderables(table, Text()), soft_wrap=False)
    if in_full:
        for part in (part for part in study.experiments if not part.runs):
            out.print(Renderables(*_summary(replace(study, experiments=[part])), *_problems(part)))
        out.print(Renderables(*_problems(study)), end="")
        return
    _print_summary(study, out, out)
    out.print(f"\n`cloudrl status {study.experiment} --stage NAME` shows a stage's runs.")


def print_study_outcome(study: Status, as_json: bool, columns: Sequence[str]) -> None:
    """Prints what came of submitting or waiting for a study, and what to do next."""
    if not study.dry_run:
        _print_summary(study, err if as_json else out, err)
        err.print(f"\n{_next_step(study)}")
    elif not as_json:
        _print_dry_run(study)
    if as_json:
        terminal.print_json(study.to_json())


def _print_summary(study: Status, console: Console, notes: Console) -> None:
    for part in study.experiments:
        if lines := list(_troubles(part)):
            notes.print(Renderables(tables.plain(f"In {part.experiment}:", "bold"), *lines, Text()))
    console.print(Renderables(*_summary(study)))
    terminal.print_stale(study.experiments, notes)
    for line in _problems(study):
        notes.print(line)
    terminal.print_ending(study, console, notes)


def _summary(study: Status) -> Iterator[Text]:
    for stage in Stage.all_of(study):
        facts = [terminal.states_text(stage.runs)] if stage.runs else []
        facts += [Text(stage.waiting, "dim")] if stage.waiting else []
        facts += [Text(stage.time_left)] if stage.time_left else []
        told = Text("; ").join(facts or [Text("no runs", "dim")])
        yield Text.assemble(tables.plain(f"{stage.name}: ", "bold"), told)
        yield from (tables.plain(f"  {search}") for search in stage.searches)


def _troubles(part: Status) -> Iterator[Text | Renderables]:
    """Explains a part's failures, and why its runs wait or were not started."""
    keys, troubled = varying(part.runs), list(filter(tables.needs_explaining, part.runs))
    troubled = [run for run in troubled if run.state != "succeeded"]
    if named := most_urgent(troubled, _MOST_EXPLAINED):
        yield tables.explanations(named, keys, [run for run in troubled if run not in named])
    yield from (Text(line, "yellow") for line in run_text.warnings(part.runs, keys))
    yield from (tables.plain(note, "yellow") for note in run_text.oversized_requests(part.runs))
    yield from _problems(part)
    if isinstance(part, Tuning):
        tied = no_effect(part.best.no_effect) if part.best and part.best.no_effect else None
        yield from map(
            tables.plain, filter(None, [tied, search_text.why_stopped(part), part.remedy])
        )


def _problems(status: Status) -> list[Text]:
    return [tables.plain(it, "red") for it in (status.request.problems if status.request else ())]


def _next_step(study: Status) -> str:
    name, state = study.experiment, study.request and study.request.state
    if state == "running":
        return (
            f"The study goes on. `cloudrl status {name}` shows it, `cloudrl wait {name}`\n"
            f"waits for it, and `cloudrl cancel {name}` stops it."
        )
    if unfinished := [part for part in study.experiments if not part.succeeded]:
        return (
            f"`cloudrl logs {name} --stage {unfinished[0].stage} RUN` shows a whole log, and\n"
            f"`cloudrl resume {name}` goes on with the study."
        )
    return f"`cloudrl report {name}` scores and compares the runs of the last stage."


def _print_dry_run(study: Status) -> None:
    for stage in Stage.all_of(study):
        outlook = _added([part.outlook for part in stage.parts if part.outlook])
        terminal.print_outlook(replace(Status.of_several(stage.parts), outlook=outlook), stage.name)
    terminal.print_choice(study.experiments)


def _added(outlooks: Sequence[Outlook]) -> Outlook:
    """Adds up the outlooks of a stage's searches. The time is known only if each one's is."""
    counts = ("kept", "new", "stale", "waiting")
    kept, new, stale, waiting = (sum(getattr(it, name) for it in outlooks) for name in counts)
    why = sum((Counter(each.why) for each in outlooks), Counter())
    times = [each.seconds for each in outlooks if not each.is_idle]
    seconds = None if None in times else sum(filter(None, times))
    return Outlook(kept, new, stale, waiting, dict(why), seconds)
