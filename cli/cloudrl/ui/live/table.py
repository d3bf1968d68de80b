"""Builds the live page's table of runs, filtered and sorted as the user has chosen."""

import math
import operator
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from cloudrl.analysis.number_text import number
from cloudrl.core.stop_rule import COMPARISONS
from cloudrl.spec.labels import SHORT_ID, meant, shown, values_of
from cloudrl.ui.live.dashboard_state import DashboardState, WatchedRun
from cloudrl.ui.live.drawing import own_name
from cloudrl.ui.live.part import Part
from cloudrl.ui.live.table_choices import ROWS, TableChoices
from cloudrl.ui.run_text import HEADINGS, clock, time_left, usage_cells, without_codes

TEXT_COLUMNS = ("run", "configuration", "task", "state")
LATEST = "latest"  # the heading of the picked metric's last value

_CONDITION = re.compile(r"([^=<>]+)(=|[<>]=?)(.+)")
_COMPARE = {"=": operator.eq, **COMPARISONS}


class Cell(NamedTuple):
    value: Any  # what it is sorted and filtered by
    text: str


class Row(NamedTuple):
    run: WatchedRun
    cells: dict[str, Cell]
    cause: str  # of its failure, or of its having no score


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]  # as many as the reader has asked for
    matches: int


def parts(state: DashboardState, query: Mapping[str, str]) -> Iterator[Part]:
    choices = TableChoices.model_validate(query)
    shared = {"choices": choices, "ROWS": ROWS, "TEXT_COLUMNS": TEXT_COLUMNS}
    yield Part("runs", (state, choices), lambda: {**shared, "shown": runs_table(state, choices)})


def runs_table(dashboard: DashboardState, choices: TableChoices) -> Table:
    metric = choices.metric or dashboard.main_metric or ""
    rows = [
        Row(run, cells_of(dashboard, run, metric), _cause(dashboard, run))
        for run in dashboard.runs.values()
    ]
    names = rows[0].cells if rows else {}
    columns = [name for name in names if any(row.cells[name].text for row in rows)]
    for word in choices.filter.lower().split():
        rows = [row for row in rows if _fits(row, word.removeprefix("-")) != word.startswith("-")]
    if (column := choices.sort.removeprefix("-")) in columns:
        known = [row for row in rows if _is_known(row.cells[column].value)]
        known.sort(key=lambda row: row.cells[column].value, reverse=choices.sort != column)
        rows = known + [row for row in rows if not _is_known(row.cells[column].value)]
    return Table(columns, rows[: choices.rows], len(rows))


def cells_of(dashboard: DashboardState, watched: WatchedRun, metric: str) -> dict[str, Cell]:
    run, status = watched.run, watched.status
    score = dashboard.results.scores.get((run.experiment, status.id))
    latest = status.metrics.get(own_name(dashboard, watched, metric))
    task, usage = run.task or "" if dashboard.tasks[1:] else "", usage_cells(status.usage)
    return {
        "run": Cell(status.id, status.id[:SHORT_ID]),
        "configuration": Cell(dashboard.palette[run.label].key, run.label),
        "task": Cell(task, task),
        "state": Cell(status.state, status.state.replace("_", " ")),
        "seed": Cell(status.seed, "" if status.seed is None else str(status.seed)),
        "trial": Cell(status.trial, "" if status.trial is None else str(status.trial)),
        "score": Cell(score, number(score)),
        LATEST: Cell(None if latest is None else float(latest), number(latest)),
        "step": Cell(status.step, "" if status.step is None else f"{status.step:,}"),
        "time": Cell(status.seconds, clock(status.seconds)),
        "left": Cell(status.remaining, time_left(status.remaining)),
        "attempts": Cell(status.attempts, str(status.attempts) if status.attempts > 1 else ""),
        **{name: Cell(status.usage.get(key), usage[name]) for key, name in HEADINGS.items()},
    }


def _cause(dashboard: DashboardState, watched: WatchedRun) -> str:
    status = watched.status
    if why := dashboard.results.unscored.get((watched.run.experiment, status.id)):
        return f"no score: {why}"
    # An exit code says little, and the last line is as a rule the exception.
    last = status.last_lines[-1:] if status.state == "failed" else []
    return ": ".join(filter(None, [status.reason, *map(without_codes, last)]))


def _fits(row: Row, word: str) -> bool:
    """Returns whether a row meets a condition such as `score>400`, or else contains the word."""
    status = row.run.status
    if condition := _CONDITION.fullmatch(word):
        values = {name: cell.value for name, cell in row.cells.items()}
        facts = _in_lower_case(
            {**status.metrics, **values, **row.run.run.traits, **values_of(status)}
        )
        name, sign, wanted = condition.groups()
        if sign == "=" and name in _in_lower_case(status.params):  # 3.10 is not 3.1
            return meant(wanted, [shown(facts[name]).lower()]) is not None
        if name in facts:
            try:
                return bool(_COMPARE[sign](float(facts[name]), float(wanted)))
            except (TypeError, ValueError):
                return sign == "=" and shown(facts[name]).lower() == wanted
    texts = (status.id, status.state, row.run.run.label, row.run.run.task, row.cause)
    return any(word in text.lower() for text in texts if text)


def _in_lower_case(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in facts.items()}


def _is_known(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))
