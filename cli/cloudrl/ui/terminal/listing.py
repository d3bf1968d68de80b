"""Formats the list of experiments for the terminal, with totals by person and by project."""

import time
from collections import Counter
from collections.abc import Sequence

from rich.console import Group as Renderables
from rich.table import Table
from rich.text import Text

from cloudrl.state.cost import NOT_COUNTED, added, span
from cloudrl.state.deletion_summary import in_units
from cloudrl.state.status import Overview
from cloudrl.ui.terminal.tables import PLAIN_TABLE, plain, summary


def experiments_table(experiments: Sequence[Overview]) -> Table:
    cost = ["cost"] if any(each.billed for each in experiments) else []
    size = ["size"] if any(each.size is not None for each in experiments) else []
    headers = ("project", "experiment", "owner", "queue", "submitted", *cost, *size, "runs")
    table = Table(*headers, **PLAIN_TABLE)
    for each in experiments:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.submitted))
        cells = [each.project, each.experiment, each.owner or "", each.queue, when]
        cells += [_cost([each])] if cost else []
        cells += ["unknown" if each.size is None else in_units(each.size)] if size else []
        table.add_row(*map(plain, cells), summary(Counter(each.states).elements()))
    return table


def totals(experiments: Sequence[Overview]) -> Renderables:
    is_billed = any(each.billed for each in experiments)
    parts: list[Table | Text] = []
    for key in ("owner", "project"):
        table = Table(key, "live runs", *(["cost"] if is_billed else []), **PLAIN_TABLE)
        for name in sorted({getattr(each, key) or "" for each in experiments}):
            own = [each for each in experiments if (getattr(each, key) or "") == name]
            cells = [name or "not recorded", str(sum(each.held for each in own))]
            table.add_row(*map(plain, [*cells, _cost(own)] if is_billed else cells))
        parts += [Text(), table]
    if is_billed:
        parts += [Text(), Text(f"Costs are estimates, without {NOT_COUNTED}.")]
    return Renderables(*parts)


def total_size(experiments: Sequence[Overview]) -> Text:
    # An experiment that several people share may be listed for each.
    sizes = {(each.store, each.project, each.experiment): each.size or 0 for each in experiments}
    return Text(f"\n{in_units(sum(sizes.values()))} in all, without code and inputs.")


def _cost(experiments: Sequence[Overview]) -> str:
    known = added(each.spent for each in experiments if each.spent)
    if known is None:
        return "unknown"
    return span(known) if all(each.spent for each in experiments) else f"{span(known)} and more"
