"""Prints an experiment's status, and what came of a command that starts runs."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.console import Group as Renderables
from rich.text import Text

from cloudrl.analysis.number_text import number
from cloudrl.core.errors import did_you_mean, listed
from cloudrl.core.records import FINISHED
from cloudrl.integrations.rllib import program
from cloudrl.spec.labels import SHORT_ID, label, varying
from cloudrl.state.status import RunStatus, Status, most_urgent
from cloudrl.state.tuning import Tuning
from cloudrl.ui import run_text, search_text, status_text
from cloudrl.ui.status_text import MOST_ROWS
from cloudrl.ui.terminal import tables

_MOST_FAILED_TRIALS = 3
_MOST_NAMED = 8


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # a file or a pipe has no edge to cut a table at
    return console


out = _console(stderr=False)
err = _console(stderr=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def print_status(
    status: Status,
    console: Console = out,
    *,
    most_rows: int | None = MOST_ROWS,
    problems_to: Console | None = None,
    columns: Sequence[str] = (),
) -> None:
    """Prints the most urgent runs. With `problems_to`, every failure is explained there in full."""
    keys, rows = varying(status.runs), most_urgent(status.runs, most_rows)
    if rows:
        console.print(tables.runs_table(rows, keys, console.width, columns), soft_wrap=False)
    known = {name for row in rows for name in row.metrics}
    for name in (name for name in columns if known and name not in known):
        err.print(tables.plain(f"No run shown has a metric '{name}'.{did_you_mean(name, known)}"))
    if len(rows) < len(status.runs):
        console.print(f"... and {len(status.runs) - len(rows)} more (`cloudrl status --all`)")
    owners = ", ".join({run.owner: 0 for run in status.runs if run.owner})
    by = tables.plain(f" (by {owners})" if owners else "", "dim")
    console.print(Text.assemble(f"{status.experiment}: ", states_text(status.runs), by))
    if isinstance(status, Tuning):
        console.print(tables.plain(search_text.pick_or_leader(status)))
    if status.remaining is not None:
        console.print(estimate_text(status))
    notes, named = problems_to or console, {row.id for row in rows}
    if problems_to:
        named |= {run.id for run in status.runs if run.state in ("failed", "timed_out")}
    listed, unlisted = ([r for r in status.runs if (r.id in named) is it] for it in (True, False))
    notes.print(tables.explanations(listed, keys, unlisted))
    if warnings := _warnings(status.runs, keys):
        notes.print(Renderables(Text(), *warnings))
    for line in _remedies(status):
        notes.print(line)
    for note in run_text.oversized_requests(status.runs):
        notes.print(tables.plain(note, "yellow"))
    print_stale([status], notes)
    for problem in status.request.problems if status.request else ():
        notes.print(tables.plain(problem, "red"))
    print_ending(status, console, notes)


def print_stale(statuses: Sequence[Status], console: Console) -> None:
    """Says once what has changed under the stale runs, and what to do about it."""
    if lines := [*status_text.stale_causes(statuses), *status_text.stale_remedies(statuses)]:
        console.print(Renderables(Text(), *(tables.plain(line, "yellow") for line in lines)))


def print_ending(status: Status, console: Console, notes: Console) -> None:
    """Prints why the work stopped or where its controller is, and what it has cost."""
    if stopped := status_text.why_stopped(status):
        notes.print(tables.plain(stopped, "red"))
    if status.request and status.request.controller:
        notes.print(tables.plain(status.request.controller))
    if cost := status_text.cost_so_far(status):
        console.print(cost)


def print_outcome(whole: Status, as_json: bool, columns: Sequence[str]) -> None:
    """Prints what came of a command that starts runs, and what to do next."""
    console = err if as_json else out
    for status in whole.experiments or [whole]:
        name = status.experiment
        if status.dry_run:
            if not as_json:
                _print_dry_run(status)
            continue
        if isinstance(status, Tuning) and not status.detached:
            _print_search(status, console)
            continue
        print_status(status, console, problems_to=err, columns=columns)
        _print_checkpoints(status, console)
        is_driven = status.request and status.request.state == "running"
        is_lost = status.request and status.request.state == "lost"
        if is_driven or (any(run.held for run in status.runs) and not is_lost):
            err.print(f"\nThe runs go on. `cloudrl view {name}` shows them, `cloudrl wait {name}`")
            err.print(f"waits for them, and `cloudrl cancel {name}` stops them.")
        elif not status.succeeded:
            err.print(f"\n`cloudrl logs {name} RUN` shows a whole log, and")
            err.print(f"`cloudrl resume {name}` starts what did not finish.")
        elif len(status.runs) > 1 and any(run.metrics for run in status.runs):
            err.print(f"\n`cloudrl report {name}` scores and compares the runs.")
    if as_json:
        print_json(whole.to_json())


def _print_search(tuning: Tuning, console: Console) -> None:
    keys = varying(tuning.runs)
    failed = [run for run in tuning.runs if run.state in ("failed", "timed_out")]
    if failed:
        err.print(
            tables.explanations(failed[-_MOST_FAILED_TRIALS:], keys, failed[:-_MOST_FAILED_TRIALS])
        )
    if warnings := _warnings(tuning.runs, keys):
        err.print(Renderables(*warnings))
    console.print(Text.assemble(f"\n{tuning.experiment}: ", states_text(tuning.runs)))
    for line in search_text.outcome(tuning):
        console.print(tables.plain(line))
    if tuning.problem:
        err.print(tables.plain(f"The search stopped: {tuning.problem}.", "red"))
    if tuning.remedy:
        err.print(tables.plain(tuning.remedy))
    elif not tuning.succeeded:
        err.print(f"The same command, or `cloudrl resume {tuning.experiment}`, goes on from here.")


def _warnings(runs: Sequence[RunStatus], keys: Sequence[str]) -> list[Text]:
    return [Text(line, "yellow") for line in run_text.warnings(runs, keys)]


def _remedies(status: Status) -> Iterator[str]:
    """Yields a `resume` line for each remedy, which names its runs unless it is for all."""
    unfinished = [run for run in status.runs if not run.held and run.state not in FINISHED]
    for remedy in {run.remedy: 0 for run in unfinished if run.remedy}:
        ids = [run.id[:SHORT_ID] for run in unfinished if run.remedy == remedy]
        named = ids if len(unfinished) > len(ids) <= _MOST_NAMED else []
        yield f"\nThis may help: `cloudrl resume {' '.join([status.experiment, *named, remedy])}`"


def _print_dry_run(status: Status) -> None:
    for run in status.runs:
        out.print(tables.plain(f"{run.id[:SHORT_ID]}  {run.state:<9}  {shlex.join(run.command)}"))
    for request in status.requests:
        body = request["request"]
        text = body if isinstance(body, str) else json.dumps(body, indent=2)
        out.print(f"\n{request['operation']} {text}")
    out.print(f"\n{status.experiment}: would start {status.started} of {len(status.runs)} runs.")
    print_outlook(status, status.experiment)
    print_choice([status])


def print_outlook(status: Status, name: str) -> None:
    """Prints what a dry run found kept, new and stale, why, and what the work would cost."""
    if outlook := status.outlook:
        time = run_text.time_left(outlook.seconds or None)
        out.print(tables.plain(f"{name}: {outlook}" + (time and f"; {time} of run time")))
        for cause, count in Counter(outlook.why).most_common(_MOST_NAMED):
            out.print(tables.plain(f"  {count:,} stale: {cause}", "yellow"))
    for quote in status.quotes:
        out.print(str(quote))


def print_choice(statuses: Sequence[Status]) -> None:
    if any(status.outlook and status.outlook.stale for status in statuses):
        out.print("Stale runs need --rerun to redo them, or --reuse to keep them.")


def _print_checkpoints(status: Status, console: Console) -> None:
    runs = [run for run in status.runs if run.checkpoints and not run.held]
    runs = [run for run in runs if not run.checkpoints[0].get("torn")]  # the whole ones come first
    if not runs:
        return
    keys, name = varying(runs), status.experiment
    firsts = (run.checkpoints[0] for run in runs if run.checkpoints[0].get("metric"))
    by = {f"{'lowest' if c['mode'] == 'min' else 'highest'} {c['metric']}" for c in firsts}
    console.print("")
    console.print(tables.plain("Best checkpoints" + (f", by the {listed(by)}:" if by else ":")))
    for run in runs[:MOST_ROWS]:
        best = run.checkpoints[0]
        score = " (no score)" if best["score"] is None else f" ({number(best['score'])})"
        path = f"{run.path}/{best['path']}".removeprefix(f"{Path.cwd()}/")
        console.print(tables.plain(f"  {label(run, keys) or run.id}{score}: {path}"))
    if len(runs) > MOST_ROWS:
        console.print(f"  ... and {len(runs) - MOST_ROWS} more (`cloudrl status {name} --json`)")
    is_rllib = program.is_in(runs[0].command)
    how = f"rllib evaluate {name}" if is_rllib else f"evaluate {name} -- COMMAND {{checkpoint}}"
    console.print(f"To evaluate them: cloudrl {how}")


def states_text(runs: Sequence[RunStatus]) -> Text:
    stale = sum(bool(run.stale) for run in runs)
    states = tables.summary(run.state for run in runs)
    return Text.assemble(states, (f" ({stale} stale)" if stale else "", "yellow"))


def estimate_text(status: Status) -> Text:
    left = run_text.time_left(status.remaining)
    return Text(left and f"Estimated time left: {left}")
