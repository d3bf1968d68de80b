"""Shows how runs go, while a command waits for them."""

from collections.abc import Sequence

from rich.console import Group as Renderables
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from cloudrl.analysis.number_text import number
from cloudrl.core.records import State
from cloudrl.spec.labels import title, varying
from cloudrl.state.status import RunStatus, Status, most_urgent
from cloudrl.state.tuning import Tuning
from cloudrl.ui.run_text import state_and_reason, without_codes
from cloudrl.ui.search_text import standing
from cloudrl.ui.terminal import tables
from cloudrl.ui.terminal.status import MOST_ROWS, err, estimate_text, states_text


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
        which, keys = (status.store, status.project, status.experiment), varying(status.runs)
        before, self._latest[which] = self._latest.get(which), status
        if err.is_interactive:
            self._live.start()
            leader = [tables.plain(standing(status))] if isinstance(status, Tuning) else []
            self._live.update(Renderables(self._table(status, keys), *leader), refresh=True)
            return
        # At first, what had ended before we came is no change.
        earlier = before.runs if before else [run for run in status.runs if not run.held]
        seen: dict[str, tuple[State, int]] = {run.id: (run.state, run.attempts) for run in earlier}
        lines = [
            f"{without_codes(_line(run, keys, self._columns))}\n"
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
        footer.add_row(
            ProgressBar(len(runs), ended, width=20), states_text(runs), estimate_text(status)
        )
        waits = {row.reason: row for row in rows if row.state == "pending" and row.reason}
        notes = [tables.plain(state_and_reason([row]), "dim") for row in list(waits.values())[:2]]
        return Renderables(tables.runs_table(rows, keys, err.width, self._columns), footer, *notes)


def _line(run: RunStatus, keys: list[str], columns: Sequence[str]) -> str:
    words = [title(run, keys), run.state]
    if run.attempts > 1:
        words.append(f"(attempt {run.attempts})")
    if run.state not in ("pending", "running"):
        named = [name for name in columns if name in run.metrics]
        metrics = named or tables.chosen_metrics([run])[:1]
        words += [f"{name}={number(run.metrics[name])}" for name in metrics]
    return " ".join(words) + (f": {run.reason}" if run.reason else "")
