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
from cloudrl.experiment.labels import label, title, varying
from cloudrl.integrations.rllib import program
from cloudrl.model.records import State
from cloudrl.render import tables
from cloudrl.state.inventory import with_inventory
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RunStatus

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
    views: Sequence[RunView],
    console: Console,
    *,
    most_rows: int | None = MOST_ROWS,
    problems_to: Console | None = None,
    columns: Sequence[str] = (),
) -> None:
    """With `problems_to`, every failure is explained there, not just those in the rows shown."""
    keys = varying([view.run for view in views])
    shown = _most_urgent(views, most_rows)
    rows = ledger.details(shown)
    if rows:
        console.print(tables.runs_table(rows, keys, console.width, columns), soft_wrap=False)
    ids = {row.id for row in rows}
    hidden = [view for view in views if view.run.id not in ids]
    known = {name for row in rows for name in row.metrics}
    for name in (name for name in columns if known and name not in known):
        err.print(tables.plain(f"No run shown has a metric '{name}'.{did_you_mean(name, known)}"))
    if len(shown) < len(views):
        console.print(f"... and {len(views) - len(shown)} more (`cloudrl status --all`)")
    console.print(Text.assemble(f"{ledger.records.name}: ", _summary(views)))
    explained = {row.state for row in rows if row.reason}
    unlisted = ledger.details(s for s in hidden if s.state in explained or _may_have_reason(s))
    if problems_to:
        rows += [run for run in unlisted if run.state in ("failed", "timed_out")]
        unlisted = [run for run in unlisted if run.state not in ("failed", "timed_out")]
    (problems_to or console).print(tables.explanations(rows, keys, unlisted))
    warned = {run.id: run for run in (*rows, *unlisted)}
    if not problems_to:  # a submission has only just stored its files
        ended = [each for each in views if each.settled]
        checked = ended[:1] if hidden else views
        warned |= {run.id: run for run in with_inventory(ledger, checked)}
    if warnings := tables.warnings(list(warned.values()), keys):
        (problems_to or console).print(Group(Text(), *warnings))


def _may_have_reason(view: RunView) -> bool:
    """Spares a large sweep a read for each run that has plainly gone well."""
    settings = view.plan.settings
    if view.state == "succeeded":
        return bool(settings.stop or settings.checkpoints)
    return view.state != "running"


def print_checkpoints(ledger: Ledger, views: Sequence[RunView], console: Console) -> None:
    ended = [each for each in views if each.plan.settings.checkpoints and not each.held]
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
    name = ledger.records.name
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

    def update(self, views: list[RunView]) -> None:
        keys = varying([view.run for view in views])
        if err.is_interactive:
            self._live.update(self._board(views, keys), refresh=True)
            return
        now = {view.run.id: (view.state, view.attempts) for view in views}
        if self._seen is None:  # what had ended before we came is no news
            self._seen = {each.run.id: now[each.run.id] for each in views if not each.held}
        changed = [
            view
            for view in views
            if now[view.run.id] != self._seen.get(view.run.id, ("pending", 0))
        ]
        self._seen = now
        for run in self._ledger.details(changed):
            err.print(tables.plain(_line(run, keys, self._columns)))

    def _board(self, views: list[RunView], keys: list[str]) -> Group:
        rows = self._ledger.details(_most_urgent(views, max(3, err.height - 6)))
        ended = sum(not view.held for view in views)
        footer = Table.grid(padding=(0, 2))
        footer.add_row(ProgressBar(len(views), ended, width=20), _summary(views))
        waits = {row.reason: row for row in rows if row.state == "pending" and row.reason}
        notes = [tables.plain(tables.story([row]), "dim") for row in list(waits.values())[:2]]
        return Group(tables.runs_table(rows, keys, err.width, self._columns), footer, *notes)


def _summary(views: Sequence[RunView]) -> Text:
    return tables.summary(view.state for view in views)


def _most_urgent(views: Sequence[RunView], count: int | None) -> list[RunView]:
    """Still in their own order."""
    ranked = sorted(enumerate(views), key=lambda each: _URGENCY.get(each[1].state, 4))
    return [views[index] for index in sorted(index for index, _ in ranked[:count])]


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
