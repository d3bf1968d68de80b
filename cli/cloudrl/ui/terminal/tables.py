"""Formats runs for the terminal. Users' text is never read as markup or as control codes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from rich.console import Group as Renderables
from rich.table import Table
from rich.text import Text

from cloudrl.analysis.number_text import number
from cloudrl.core.group_by import group_by
from cloudrl.core.metrics.objective import mode_of
from cloudrl.core.metrics.returns import return_candidates
from cloudrl.core.records import State
from cloudrl.spec.labels import SHORT_ID, shown, title, values_of
from cloudrl.state.estimates import total_steps
from cloudrl.state.status import UNSUCCESSFUL, RunStatus
from cloudrl.ui.run_text import (
    HEADINGS,
    clock,
    state_and_reason,
    time_left,
    usage_cells,
    why,
    without_codes,
)

_STYLES = {
    "pending": "dim",
    "running": "cyan",
    "succeeded": "green",
    "failed": "red",
    "timed_out": "red",
    "cancelled": "yellow",
    "interrupted": "yellow",
    "pruned": "dim",
}
PLAIN_TABLE: dict[str, Any] = {"box": None, "pad_edge": False}
_FAILURES = ("failed", "timed_out")
_MOST_METRICS = 3
_MOST_REASONS = 10
_WIDEST_VALUE = 24
_FOLDED_HEADER = 8

_Column = tuple[str, list[Text]]


def plain(text: str, style: str = "") -> Text:
    return Text(without_codes(text), style)


def summary(states: Iterable[State]) -> Text:
    counts = Counter(states)
    return Text(", ").join(
        Text(f"{counts[state]} {state.replace('_', ' ')}", _STYLES[state])
        for state in get_args(State)
        if counts[state]
    )


def runs_table(
    runs: Sequence[RunStatus], keys: Sequence[str], width: int, columns: Sequence[str] = ()
) -> Table:
    """Builds the table of runs, with the parameters `keys`, and drops columns to fit the width.

    `columns` are metrics to show whatever the width, in place of those that it would choose.
    """
    run_id = ("run", [Text(run.id[:SHORT_ID], "dim") for run in runs])
    params = [(key, [_parameter(run, key) for run in runs]) for key in keys]
    seed = ("seed", [Text("" if run.seed is None else str(run.seed)) for run in runs])
    state = ("state", [_state(run) for run in runs])
    facts = [
        ("attempts", [Text(str(run.attempts) if run.attempts > 1 else "") for run in runs]),
        ("time", [Text(clock(run.seconds)) for run in runs]),
        ("step", [Text(_progress(run)) for run in runs]),
        ("left", [Text(time_left(run.remaining)) for run in runs]),
    ]
    cells = [usage_cells(run.usage) for run in runs]
    usage = [(name, [Text(row[name]) for row in cells]) for name in HEADINGS.values()]
    facts, usage = ([column for column in each if any(column[1])] for each in (facts, usage))
    metrics = [
        (name, [Text(number(run.metrics.get(name))) for run in runs])
        for name in columns or chosen_metrics(runs)
    ]

    def shown_columns() -> list[_Column]:
        return [run_id, *params, seed, state, *facts, *metrics, *usage]

    while _width(shown_columns(), headers=True) > width and len(metrics) > max(1, len(columns)):
        metrics.pop()
    while _width(shown_columns(), headers=True) > width and usage:
        usage.pop()
    while _width(shown_columns(), headers=False) > width and facts:
        facts.pop(0)
    fits = _width(shown_columns(), headers=True) <= width
    table = Table(**PLAIN_TABLE)
    for column in shown_columns():
        table.add_column(plain(column[0]), width=_width([column], headers=fits), overflow="fold")
    for row in zip(*(cells for _, cells in shown_columns()), strict=True):
        table.add_row(*row)
    return table


def explanations(
    runs: Sequence[RunStatus], keys: Sequence[str], unlisted: Sequence[RunStatus] = ()
) -> Renderables:
    """Explains why runs wait, stopped or failed. Runs with the same cause share an explanation.

    `unlisted` runs are counted, but not named.
    """

    def cause(run: RunStatus) -> tuple[State, str, tuple[str, ...]]:
        return run.state, why(run), tuple(run.last_lines if run.state in _FAILURES else ())

    alike = group_by(filter(needs_explaining, runs), cause)
    others = group_by(filter(needs_explaining, unlisted), lambda run: (run.state, why(run)))
    texts = []
    for (state, reason, last_lines), group in alike.items():
        texts.append(Text())
        if state not in _FAILURES:
            group += others.pop((state, reason), [])
        outcome = plain(state_and_reason(group), _STYLES[state])
        if len(group) > 1 and state not in _FAILURES:
            texts.append(Text.assemble(f"{len(group)} runs ", outcome))
        else:
            texts += [Text.assemble(plain(title(run, keys)), " ", outcome) for run in group]
        texts += [plain(f"    {line}") for line in last_lines]
    commonest = sorted(others.values(), key=len, reverse=True)
    for group in commonest[:_MOST_REASONS]:
        outcome = plain(state_and_reason(group), _STYLES[group[0].state])
        texts += [Text(), Text.assemble(f"{len(group)} of the runs not shown ", outcome)]
    if rest := sum(map(len, commonest[_MOST_REASONS:])):
        texts += [Text(), Text(f"{rest} more have other reasons (`cloudrl status --all`)")]
    return Renderables(*texts)


def needs_explaining(run: RunStatus) -> bool:
    return (bool(run.reason) and run.state != "pruned") or run.state in UNSUCCESSFUL


def chosen_metrics(runs: Sequence[RunStatus]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.metrics)
    returns = return_candidates(names)
    # The return comes first, then other outcomes, then losses.
    others = sorted(names, key=lambda name: ["max", "min", None].index(mode_of(name)))
    return list(dict.fromkeys([*returns, *others]))[:_MOST_METRICS]


def _state(run: RunStatus) -> Text:
    return Text("stale", "yellow") if run.stale else Text(run.state, _STYLES[run.state])


def _parameter(run: RunStatus, key: str) -> Text:
    text = plain(shown(values_of(run).get(key, "")))
    text.truncate(_WIDEST_VALUE, overflow="ellipsis")
    return text


def _progress(run: RunStatus) -> str:
    if run.step is None:
        return ""
    total = total_steps(run.command) if run.state == "running" else None
    return f"{run.step} ({min(run.step / total, 1):.0%})" if total else str(run.step)


def _width(columns: list[_Column], headers: bool) -> int:
    """Returns a table's width. Without `headers`, long headers are taken to wrap."""
    longest = math.inf if headers else _FOLDED_HEADER
    widths = (
        max([min(len(name), longest), *(c.cell_len for c in cells)]) for name, cells in columns
    )
    return int(sum(widths)) + 2 * (len(columns) - 1)
