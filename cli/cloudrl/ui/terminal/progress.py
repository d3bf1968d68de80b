"""Shows how runs go, while a command waits for them."""

from collections.abc import Sequence

from rich.console import Group as Renderables
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cloudrl.analysis.number_text import number
from cloudrl.core.records import State
from cloudrl.spec.labels import title, varying
from cloudrl.state.status import RunStatus, Status, most_urgent
from cloudrl.state.tuning import Tuning
from cloudrl.ui.run_text import state_and_reason, why, without_codes
from cloudrl.ui.search_text import in_brief, standing
from cloudrl.ui.status_text import MOST_ROWS
from cloudrl.ui.terminal import tables
from cloudrl.ui.terminal.status import err, estimate_text, states_text


class ProgressDisplay:
    """Shows a live table on a terminal, and otherwise a line for each change of state."""

    def __init__(self, columns: Sequence[str] = ()) -> None:
        self._columns = columns
        self._live = Live(console=err, transient=True, auto_refresh=False, redirect_stdout=False)
        self._latest: dict[tuple[str, str, str], Status] = {}

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @property
    def latest(self) -> list[Status]:
        """Returns the last status that it was given of each experiment."""
        return list(self._latest.values())

    def update(self, status: Status) -> None:
        if status.is_study:  # the last word on one that was interrupted
            self._latest = {(status.store, status.project, status.experiment): status}
            return
        which, keys = (status.store, status.project, status.experiment), varying(status.runs)
        before, self._latest[which] = self._latest.get(which), status
        if err.is_interactive:
            self._live.start()
            if len(self._latest) == 1 and not status.stage:
                leader = [tables.plain(standing(status))] if isinstance(status, Tuning) else []
                self._live.update(Renderables(self._table(status, keys), *leader), refresh=True)
            elif status != before:
                self._live.update(self._several(), refresh=True)
            return
        part = f"{status.experiment} " if status.stage else ""
        # At first, what had ended before we came is no change.
        earlier = before.runs if before else [run for run in status.runs if not run.held]
        seen: dict[str, tuple[State, int]] = {run.id: (run.state, run.attempts) for run in earlier}
        lines = [
            f"{without_codes(part + _line(run, keys, self._columns))}\n"
            for run in status.runs
            if (run.state, run.attempts) != seen.get(run.id, ("pending", 0))
        ]
        # Not through rich, which would spend a tenth of what a short run costs on each line.
        print("".join(lines), end="", file=err.file, flush=True)

    def _several(self) -> Renderables:
        """Draws a line for each experiment, and above them the runs that are under way in any."""
        room = max(3, err.height // 2 - 2)
        busiest = sorted(self.latest, key=lambda it: not any(run.held for run in it.runs))[:room]
        names = {status.experiment for status in busiest}
        lines = Table.grid(padding=(0, 2))
        for status in (each for each in self.latest if each.experiment in names):
            ended = sum(not run.held for run in status.runs)
            cells = [
                tables.plain(status.experiment),
                states_text(status.runs),
                estimate_text(status),
            ]
            bar = ProgressBar(len(status.runs) or 1, ended, width=12)
            if isinstance(status, Tuning):
                bar = ProgressBar(status.budget or 1, status.budget_used, width=12)
                cells[2] = tables.plain(in_brief(status))
            cells[2].truncate(max(10, err.width // 2), overflow="ellipsis")
            lines.add_row(cells[0], bar, *cells[1:])
        live = [run for status in self.latest for run in status.runs if run.held]
        rows = most_urgent(live, min(room, MOST_ROWS))
        table = [tables.runs_table(rows, varying(live), err.width, self._columns)] if rows else []
        return Renderables(*table, lines, *_waits(rows))

    def _table(self, status: Status, keys: list[str]) -> Renderables:
        runs = status.runs
        rows = most_urgent(runs, min(max(3, err.height - 6), MOST_ROWS))
        ended = sum(not run.held for run in runs)
        footer = Table.grid(padding=(0, 2))
        footer.add_row(
            ProgressBar(len(runs), ended, width=20), states_text(runs), estimate_text(status)
        )
        table = tables.runs_table(rows, keys, err.width, self._columns)
        return Renderables(table, footer, *_waits(rows))


def _waits(rows: Sequence[RunStatus]) -> list[Text]:
    waits = {row.reason: row for row in rows if row.state == "pending" and row.reason}
    return [tables.plain(state_and_reason([row]), "dim") for row in list(waits.values())[:2]]


def _line(run: RunStatus, keys: list[str], columns: Sequence[str]) -> str:
    words = [title(run, keys), run.state]
    if run.attempts > 1:
        words.append(f"(attempt {run.attempts})")
    if run.state not in ("pending", "running"):
        named = [name for name in columns if name in run.metrics]
        metrics = named or tables.chosen_metrics([run])[:1]
        words += [f"{name}={number(run.metrics[name])}" for name in metrics]
    return " ".join(words) + (f": {why(run)}" if run.reason else "")
