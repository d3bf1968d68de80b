"""Defines the columns of the table of runs. Each heading is also its key in a filter."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple

from cloudrl.analysis.number_text import number
from cloudrl.core.metrics.files import naturally
from cloudrl.spec.labels import SHORT_ID, VARIANT, shown, values_of
from cloudrl.spec.selectors import as_number
from cloudrl.ui.live.dashboard_state import DashboardState, WatchedRun
from cloudrl.ui.live.drawing import own_name
from cloudrl.ui.run_text import HEADINGS, clock, time_left, usage_cells

_OWN = "run."  # before the heading of a column whose name a parameter has taken


class Row(NamedTuple):
    run: WatchedRun
    params: dict[str, Any]  # with its experiment, its variant, and its command's flags

    @classmethod
    def of(cls, run: WatchedRun) -> "Row":
        params = run.run.traits | values_of(run.status)
        params.pop("seed", None)
        return cls(run, params)


class Column(NamedTuple):
    heading: str
    value: Callable[[Row], Any]  # by which it is sorted and filtered; None if the run has none
    text: Callable[[Row], str]
    kind: Literal["run", "state", "parameter", "figure"] = "figure"
    meaning: str = ""

    def sorted(self, rows: Sequence[Row], falling: bool) -> list[Row]:
        """Sorts numbers by their amounts and text after them. Runs with no value stay last."""
        ranked = [(_rank(self.value(row)), row) for row in rows]
        known = [(rank, row) for rank, row in ranked if rank]
        known.sort(key=lambda pair: pair[0], reverse=falling)
        return [row for _, row in known] + [row for rank, row in ranked if not rank]


def _rank(value: Any) -> tuple[float, list[str]] | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    amount = as_number(value)
    return (math.inf, naturally(shown(value).lower())) if amount is None else (amount, [])


def own_heading(name: str, parameters: Collection[str]) -> str:
    """Leaves a name to a parameter that has it, as the command line's selectors do."""
    return _OWN + name if name in parameters else name


def parameter_columns(rows: Sequence[Row], keys: Collection[str]) -> list[Column]:
    """Returns a column for each of these keys that is not the same in every run."""

    def varies(key: str) -> bool:
        values = (row.params.get(key, ...) for row in rows)
        first = next(values)
        return any(each != first or type(each) is not type(first) for each in values)

    def column(key: str) -> Column:
        def text(row: Row) -> str:
            return shown(row.params[key]) if key in row.params else ""

        return Column(key, lambda row: row.params.get(key), text, "parameter")

    # A command is long, and as a rule only repeats what the variant or the experiment says.
    order = sorted(keys, key=lambda key: (key != "experiment", key != VARIANT, key == "command"))
    # A task of several parameters is also a key of its own, such as `domain,task`.
    single = (key for key in order if "," not in key or not set(key.split(",")) <= set(keys))
    return [column(key) for key in single if varies(key)]


def own_columns(dashboard: DashboardState, metric: str) -> dict[str, Column]:
    """Returns the columns that are no parameters, by their names."""

    def score(row: Row) -> float | None:
        return dashboard.results.scores.get((row.run.run.experiment, row.run.status.id))

    def latest(row: Row) -> float | None:
        value = row.run.status.metrics.get(own_name(dashboard, row.run, metric))
        return None if value is None else float(value)

    columns = [
        _of_status("run", "id", lambda id_: id_[:SHORT_ID])._replace(kind="run"),
        _of_status("state", "state", lambda state: state.replace("_", " "))._replace(kind="state"),
        _column("score", score, number),
        _of_status("seed", "seed", str),
        _of_status("trial", "trial", str),
        _column("latest", latest, number)._replace(meaning=f"The last value of {metric}"),
        _of_status("step", "step", "{:,}".format),
        _of_status("time", "seconds", clock),
        _of_status("left", "remaining", time_left),
        _of_status("attempts", "attempts", lambda count: str(count) if count > 1 else ""),
        *(_usage(key, heading) for key, heading in HEADINGS.items()),
    ]
    return {column.heading: column for column in columns}


def _column(heading: str, value: Callable[[Row], Any], worded: Callable[[Any], str]) -> Column:
    return Column(heading, value, lambda row: "" if (it := value(row)) is None else worded(it))


def _of_status(heading: str, field: str, worded: Callable[[Any], str]) -> Column:
    return _column(heading, lambda row: getattr(row.run.status, field), worded)


def _usage(key: str, heading: str) -> Column:
    def worded(amount: float) -> str:
        return usage_cells({key: amount})[heading]

    return _column(heading, lambda row: row.run.status.usage.get(key), worded)
