"""Prints an experiment's status: the table at the end, and the progress on the way."""

import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.console import Group as Renderables
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cloudrl.errors import did_you_mean
from cloudrl.experiment.labels import SHORT_ID, label, title, varying
from cloudrl.integrations.rllib import program
from cloudrl.model.records import FINISHED, State
from cloudrl.render import search, tables, usage
from cloudrl.state.cost import NOT_COUNTED, span
from cloudrl.state.status import RunStatus, Status, most_urgent
from cloudrl.state.tuning import Tuning

_MOST_FAILED_TRIALS = 3
MOST_ROWS = 50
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
    console.print(Text.assemble(f"{status.experiment}: ", _summary(status.runs), by))
    if status.remaining is not None:
        console.print(_estimate(status))
    named = {row.id for row in rows}
    if problems_to:
        named |= {run.id for run in status.runs if run.state in ("failed", "timed_out")}
    listed, unlisted = ([r for r in status.runs if (r.id in named) is it] for it in (True, False))
    (problems_to or console).print(tables.explanations(listed, keys, unlisted))
    if warnings := tables.warnings(status.runs, keys):
        (problems_to or console).print(Renderables(Text(), *warnings))
    for line in _remedies(status):
        (problems_to or console).print(line)
    for note in usage.oversized_requests(status.runs):
        (problems_to or console).print(tables.plain(note, "yellow"))
    if status.billed:
        so_far = f"{span(status.spent)}, without {NOT_COUNTED}" if status.spent else "unknown"
        console.print(f"Cost so far: {so_far}.")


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
        if any(run.held for run in status.runs) or (isinstance(status, Tuning) and status.detached):
            err.print(f"\nThe runs go on. Follow them with `cloudrl status {name} --watch`,")
            err.print(f"or stop them with `cloudrl cancel {name}`.")
        elif not status.succeeded:
            err.print(f"\n`cloudrl logs {name} RUN` shows a whole log, and")
            err.print(f"`cloudrl resume {name}` starts what did not finish.")
    if as_json:
        print_json(whole.to_json())


def _print_search(tuning: Tuning, console: Console) -> None:
    keys = varying(tuning.runs)
    failed = [run for run in tuning.runs if run.state in ("failed", "timed_out")]
    if failed:
        err.print(
            tables.explanations(failed[-_MOST_FAILED_TRIALS:], keys, failed[:-_MOST_FAILED_TRIALS])
        )
    if warnings := tables.warnings(tuning.runs, keys):
        err.print(Renderables(*warnings))
    console.print(Text.assemble(f"\n{tuning.experiment}: ", _summary(tuning.runs)))
    for line in search.outcome(tuning):
        console.print(tables.plain(line))
    if tuning.problem:
        err.print(tables.plain(f"The search stopped: {tuning.problem}.", "red"))
    if tuning.remedy:
        err.print(tables.plain(tuning.remedy))
    elif not tuning.succeeded:
        err.print(f"The same command, or `cloudrl resume {tuning.experiment}`, goes on from here.")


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
    for quote in status.quotes:
        out.print(str(quote))


def _print_checkpoints(status: Status, console: Console) -> None:
    runs = [run for run in status.runs if run.checkpoints and not run.held]
    if not runs:
        return
    keys, name = varying(runs), status.experiment
    console.print("\nBest checkpoints:")
    for run in runs[:MOST_ROWS]:
        best = run.checkpoints[0]
        score = "" if best["score"] is None else f" ({tables.number(best['score'])})"
        path = f"{run.path}/{best['path']}".removeprefix(f"{Path.cwd()}/")
        console.print(tables.plain(f"  {label(run, keys) or run.id}{score}: {path}"))
    if len(runs) > MOST_ROWS:
        console.print(f"  ... and {len(runs) - MOST_ROWS} more (`cloudrl status {name} --json`)")
    is_rllib = program.is_in(runs[0].command)
    how = f"rllib evaluate {name}" if is_rllib else f"evaluate {name} -- COMMAND {{checkpoint}}"
    console.print(f"To evaluate them: cloudrl {how}")


class Board:
    """Shows progress: on a terminal a live table, and elsewhere a line for each change of state."""

    def __init__(self, columns: Sequence[str] = ()) -> None:
        self._columns = columns
        self._live = Live(console=err, transient=True, auto_refresh=False, redirect_stdout=False)
        self._latest: dict[tuple[str, str, str], Status] = {}

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @property
    def latest(self) -> list[Status]:
        """The last status of each experiment that it was told of."""
        return list(self._latest.values())

    def update(self, status: Status) -> None:
        which, keys = (status.store, status.project, status.experiment), varying(status.runs)
        before, self._latest[which] = self._latest.get(which), status
        if err.is_interactive:
            self._live.start()
            standing = [tables.plain(search.standing(status))] if isinstance(status, Tuning) else []
            self._live.update(Renderables(self._table(status, keys), *standing), refresh=True)
            return
        # At first, what had ended before we came is no change.
        earlier = before.runs if before else [run for run in status.runs if not run.held]
        seen: dict[str, tuple[State, int]] = {run.id: (run.state, run.attempts) for run in earlier}
        lines = [
            f"{tables.without_codes(_line(run, keys, self._columns))}\n"
            for run in status.runs
            if (run.state, run.attempts) != seen.get(run.id, ("pending", 0))
        ]
        # Not through rich, which would spend a tenth of what a short run costs on each line.
        print("".join(lines), end="", file=err.file, flush=True)

    def _table(self, status: Status, keys: list[str]) -> Renderables:
        runs = status.runs
        rows = most_urgent(runs, min(max(3, err.height - 6), MOST_ROWS))
        ended = sum(not run.held for run in runs)
        footer = Table.grid(padding=(0, 2))
        footer.add_row(ProgressBar(len(runs), ended, width=20), _summary(runs), _estimate(status))
        waits = {row.reason: row for row in rows if row.state == "pending" and row.reason}
        notes = [tables.plain(tables.story([row]), "dim") for row in list(waits.values())[:2]]
        return Renderables(tables.runs_table(rows, keys, err.width, self._columns), footer, *notes)


def _summary(runs: Sequence[RunStatus]) -> Text:
    return tables.summary(run.state for run in runs)


def _estimate(status: Status) -> Text:
    left = usage.time_left(status.remaining)
    return Text(left and f"Estimated time left: {left}")


def _line(run: RunStatus, keys: list[str], columns: Sequence[str]) -> str:
    words = [title(run, keys), run.state]
    if run.attempts > 1:
        words.append(f"(attempt {run.attempts})")
    if run.state not in ("pending", "running"):
        named = [name for name in columns if name in run.metrics]
        metrics = named or tables.chosen_metrics([run])[:1]
        words += [f"{name}={tables.number(run.metrics[name])}" for name in metrics]
    return " ".join(words) + (f": {run.reason}" if run.reason else "")
