"""Printing runs: the table at the end, and the progress on the way."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cloudrl.errors import did_you_mean
from cloudrl.formats.rllib import program
from cloudrl.operations.ledger import Ledger
from cloudrl.operations.standing import Standing
from cloudrl.operations.stored_files import with_inventory
from cloudrl.results import tables
from cloudrl.results.labels import label, title, varying
from cloudrl.results.status import RunStatus
from cloudrl.store.records import State

MOST_ROWS = 50

_URGENCY = {"running": 0, "failed": 1, "timed_out": 1, "interrupted": 2, "succeeded": 3}


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # a file or a pipe has no edge to cut a table at
    return console


out = _console(stderr=False)
err = _console(stderr=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def print_runs(
    ledger: Ledger,
    standings: Sequence[Standing],
    console: Console,
    *,
    most_rows: int | None = MOST_ROWS,
    problems_to: Console | None = None,
    columns: Sequence[str] = (),
) -> None:
    """With `problems_to`, every failure is explained there, not just those in the rows shown."""
    keys = varying([standing.run for standing in standings])
    shown = _most_urgent(standings, most_rows)
    rows = ledger.details(shown)
    if rows:
        console.print(tables.runs_table(rows, keys, console.width, columns), soft_wrap=False)
    ids = {row.id for row in rows}
    hidden = [standing for standing in standings if standing.run.id not in ids]
    known = {name for row in rows for name in row.metrics}
    for name in (name for name in columns if known and name not in known):
        err.print(tables.plain(f"No run shown has a metric '{name}'.{did_you_mean(name, known)}"))
    if len(shown) < len(standings):
        console.print(f"... and {len(standings) - len(shown)} more (`cloudrl status --all`)")
    console.print(Text.assemble(f"{ledger.experiment.name}: ", _summary(standings)))
    explained = {row.state for row in rows if row.reason}
    unlisted = ledger.details(s for s in hidden if s.state in explained or _may_have_reason(s))
    if problems_to:
        rows += [run for run in unlisted if run.state in ("failed", "timed_out")]
        unlisted = [run for run in unlisted if run.state not in ("failed", "timed_out")]
    (problems_to or console).print(tables.explanations(rows, keys, unlisted))
    warned = {run.id: run for run in (*rows, *unlisted)}
    if not problems_to:  # a submission has only just stored its files
        ended = [each for each in standings if each.settled]
        checked = ended[:1] if hidden else standings
        warned |= {run.id: run for run in with_inventory(ledger, checked)}
    if warnings := tables.warnings(list(warned.values()), keys):
        (problems_to or console).print(Group(Text(), *warnings))


def _may_have_reason(standing: Standing) -> bool:
    """Spares a large sweep a read for each run that has plainly gone well."""
    settings = standing.plan.settings
    if standing.state == "succeeded":
        return bool(settings.stop or settings.checkpoints)
    return standing.state != "running"


def print_checkpoints(ledger: Ledger, standings: Sequence[Standing], console: Console) -> None:
    ended = [each for each in standings if each.plan.settings.checkpoints and not each.held]
    runs = [run for run in ledger.details(ended) if run.checkpoints]
    if not runs:
        return
    keys = varying(runs)
    console.print("\nBest checkpoints:")
    for run in runs[:MOST_ROWS]:
        best = run.checkpoints[0]
        score = "" if best["score"] is None else f" ({tables.number(best['score'])})"
        path = f"{run.path}/{best['path']}".removeprefix(f"{Path.cwd()}/")
        console.print(tables.plain(f"  {label(run, keys) or run.id}{score}: {path}"))
    name = ledger.experiment.name
    if len(runs) > MOST_ROWS:
        console.print(f"  ... and {len(runs) - MOST_ROWS} more (`cloudrl status {name} --json`)")
    is_rllib = program.is_in(ended[0].plan.settings.command)
    how = f"rllib evaluate {name}" if is_rllib else f"evaluate {name} -- COMMAND {{checkpoint}}"
    console.print(f"To evaluate them: cloudrl {how}")


class Progress:
    """On a terminal, a live table. Elsewhere, a plain line for each change of state."""

    def __init__(self, ledger: Ledger, columns: Sequence[str] = ()) -> None:
        self._ledger = ledger
        self._columns = columns
        self._live = Live(console=err, transient=True, auto_refresh=False, redirect_stdout=False)
        self._seen: dict[str, tuple[State, int]] | None = None

    def __enter__(self) -> "Progress":
        if err.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if err.is_interactive:
            self._live.stop()

    def update(self, standings: list[Standing]) -> None:
        keys = varying([standing.run for standing in standings])
        if err.is_interactive:
            self._live.update(self._board(standings, keys), refresh=True)
            return
        now = {standing.run.id: (standing.state, standing.attempts) for standing in standings}
        if self._seen is None:  # what had ended before we came is no news
            self._seen = {each.run.id: now[each.run.id] for each in standings if not each.held}
        changed = [
            standing
            for standing in standings
            if now[standing.run.id] != self._seen.get(standing.run.id, ("pending", 0))
        ]
        self._seen = now
        for run in self._ledger.details(changed):
            err.print(tables.plain(_line(run, keys, self._columns)))

    def _board(self, standings: list[Standing], keys: list[str]) -> Group:
        rows = self._ledger.details(_most_urgent(standings, max(3, err.height - 6)))
        ended = sum(not standing.held for standing in standings)
        footer = Table.grid(padding=(0, 2))
        footer.add_row(ProgressBar(len(standings), ended, width=20), _summary(standings))
        waits = {row.reason: row for row in rows if row.state == "pending" and row.reason}
        notes = [tables.plain(tables.story([row]), "dim") for row in list(waits.values())[:2]]
        return Group(tables.runs_table(rows, keys, err.width, self._columns), footer, *notes)


def _summary(standings: Sequence[Standing]) -> Text:
    return tables.summary(standing.state for standing in standings)


def _most_urgent(standings: Sequence[Standing], count: int | None) -> list[Standing]:
    """Still in their own order."""
    ranked = sorted(enumerate(standings), key=lambda each: _URGENCY.get(each[1].state, 4))
    return [standings[index] for index in sorted(index for index, _ in ranked[:count])]


def _line(run: RunStatus, keys: list[str], columns: Sequence[str]) -> str:
    words = [title(run, keys), run.state]
    if run.attempts > 1:
        words.append(f"(attempt {run.attempts})")
    if run.state not in ("pending", "running"):
        metrics = [name for name in columns if name in run.metrics] or tables.chosen_metrics([run])[
            :1
        ]
        words += [f"{name}={tables.number(run.metrics[name])}" for name in metrics]
    return " ".join(words) + (f": {run.reason}" if run.reason else "")
