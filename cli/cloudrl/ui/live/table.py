"""Builds the live page's table of runs, filtered and sorted, and its failures by their cause."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from cloudrl.spec.selectors import Facts, as_number
from cloudrl.state.status import RunStatus
from cloudrl.ui.live.chart_choices import ChartChoices
from cloudrl.ui.live.columns import Column, Row, own_columns, own_heading, parameter_columns
from cloudrl.ui.live.dashboard_state import DashboardState, WatchedRun, code
from cloudrl.ui.live.part import Context, Part
from cloudrl.ui.live.table_choices import ROWS, TableChoices
from cloudrl.ui.live.table_filter import RunFilter
from cloudrl.ui.run_text import by_cause, cause_key, without_codes

_MOST_SHARED = 3


class Failure(NamedTuple):
    cause: str
    runs: int
    shared: list[str]  # the values that all its runs have, and most others lack
    filter: str  # which keeps just its runs


def parts(state: DashboardState, query: Mapping[str, str]) -> Iterator[Part]:
    choices = TableChoices.model_validate(query)
    picked = ChartChoices(metric=choices.metric).metrics(state.metrics, state.main_metric)
    table = _table_of(state, next(iter(picked), ""))
    yield Part("failures", (table, choices.filter), lambda: table.failures(choices.filter))
    yield Part("runs", (table, choices), lambda: table.rows(choices))


class RunTable:
    """Works out the columns and the filter's facts once, however often the reader types."""

    def __init__(self, dashboard: DashboardState, metric: str) -> None:
        self._dashboard, self._metric = dashboard, metric

    def rows(self, choices: TableChoices) -> Context:
        rows, notes = self._rows, list[str]()
        if choices.filter:
            places, notes = self._filter.apply(choices.filter)
            rows = [rows[place] for place in places]
        for name, own in self._own.items() if notes else ():
            if name in self._keys and name in choices.filter:
                notes.append(f"Here {name} is a parameter. The run's own is {own.heading}.")
        for column, _ in self._columns:
            if choices.sort in (column.heading, f"-{column.heading}"):
                rows = column.sorted(rows, falling=choices.sort != column.heading)
        return {
            "choices": choices,
            "ROWS": ROWS,
            "columns": self._columns,
            "rows": [(row, self._remark(row.run)) for row in rows[: choices.rows]],
            "matches": len(rows),
            "notes": notes,
        }

    def failures(self, filter_: str) -> Context:
        return {"failures": self._failures, "chosen": filter_.split()}

    @cached_property
    def _rows(self) -> list[Row]:
        return [Row.of(run) for run in self._dashboard.runs.values()]

    @cached_property
    def _keys(self) -> Collection[str]:
        return dict.fromkeys(key for row in self._rows for key in row.params)

    @cached_property
    def _own(self) -> dict[str, Column]:
        own = own_columns(self._dashboard, self._metric).items()
        return {name: it._replace(heading=own_heading(name, self._keys)) for name, it in own}

    @cached_property
    def _varied(self) -> list[Column]:
        return parameter_columns(self._rows, self._keys)

    @cached_property
    def _columns(self) -> list[tuple[Column, bool]]:
        """The columns that are not empty, each with whether it holds numbers."""
        rest = dict(self._own)
        first = [rest.pop(name) for name in ("run", "state", "score", "seed")]
        every = (*first, *self._varied, *rest.values())
        filled = (column for column in every if any(map(column.text, self._rows)))
        return [(column, _holds_numbers(column, self._rows)) for column in filled]

    @cached_property
    def _filter(self) -> RunFilter:
        runs = [row.run for row in self._rows]
        texts = [f"{it.run.label}\n{it.run.task or ''}\n{self._remark(it)}" for it in runs]
        return RunFilter([run.status for run in runs], [*map(self._facts, self._rows)], texts)

    def _facts(self, row: Row) -> Facts:
        run, status = row.run.run, row.run.status
        found = {column.heading: column.value(row) for column in self._own.values()}
        unlisted = {"task": run.task, "cause": status.cause and _cause_code(status)}
        found |= {own_heading(name, self._keys): it for name, it in unlisted.items() if it}
        metrics = {name: it for name, it in status.metrics.items() if name not in self._keys}
        return row.params | found | metrics | found  # in this order, but a column beats a metric

    def _remark(self, run: WatchedRun) -> str:
        """Says why a run failed, waits or has no score."""
        status = run.status
        if why := self._dashboard.results.unscored.get((run.run.experiment, status.id)):
            return f"no score: {why}"
        return without_codes(status.cause or status.reason or "")

    @cached_property
    def _failures(self) -> list[Failure]:
        row_of = {id(row.run.status): row for row in self._rows}  # experiments may share a run's id
        return [
            Failure(
                without_codes(cause),
                len(runs),
                list(islice(self._shared([row_of[id(run)] for run in runs]), _MOST_SHARED)),
                f"{own_heading('cause', self._keys)}={_cause_code(runs[0])}",
            )
            for cause, runs in by_cause(row.run.status for row in self._rows).items()
        ]

    def _shared(self, rows: Sequence[Row]) -> Iterator[str]:
        for column in (*self._varied, self._own["seed"]) if rows[1:] else ():
            text = column.text(rows[0])
            is_shared = text and all(column.text(row) == text for row in rows)
            lacking = sum(column.text(row) != text for row in self._rows) if is_shared else 0
            if 2 * lacking > len(self._rows) - len(rows):
                yield f"{column.heading}={text}"


_table_of = lru_cache(maxsize=1)(RunTable)


def _holds_numbers(column: Column, rows: Sequence[Row]) -> bool:
    if column.kind != "parameter":
        return column.kind == "figure"
    return all(as_number(it) is not None for it in map(column.value, rows) if it is not None)


def _cause_code(status: RunStatus) -> str:
    return code(repr(cause_key(status)))
