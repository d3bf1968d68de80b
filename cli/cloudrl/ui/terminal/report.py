"""Formats a report for the terminal."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.table import Column, Table

from cloudrl.analysis import verdict_text as verdicts
from cloudrl.analysis.background import Search
from cloudrl.analysis.number_text import number
from cloudrl.analysis.report import Aggregate, Group, Report
from cloudrl.ui import search_text
from cloudrl.ui.search_text import configuration
from cloudrl.ui.terminal.tables import plain

_MOST_TRIALS = 5


def report_text(report: Report) -> Iterator[RenderableType]:
    yield plain(verdicts.heading(report))
    for task in report.tasks:
        yield ""
        if task:
            yield plain(task, "bold")
        yield _table(verdicts.group_columns(report), verdicts.group_rows(report, task))
        yield from _paragraph(verdicts.verdicts(report, task))
    if rows := verdicts.aggregate_rows(report):
        yield from ("", plain(f"Across {len(report.tasks)} tasks, in normalised scores", "bold"))
        yield _table(verdicts.AGGREGATE_COLUMNS, rows)
    yield from _paragraph(verdicts.improvements(report))
    for search in report.own_searches:
        yield from _search(search)
    yield from _paragraph([f"Methods: {report.methods}"] if report.methods else [], "dim")
    if verdicts.is_open(report):
        yield from _paragraph([verdicts.how_to_settle(report)], "dim")
    yield from _paragraph(verdicts.left_out(report), "yellow")
    yield from _paragraph((f"Note: {warning}" for warning in report.warnings), "yellow")


def _search(search: Search) -> Iterator[RenderableType]:
    yield from _paragraph([search.experiment], "bold")
    tuning = search.tuning
    values = search_text.best_values(search)
    pick = f"{search_text.rank(search)}: {configuration(values)}"
    lines = [
        pick if values else search_text.no_pick(tuning),
        *search_text.best_score(search),
        search_text.why_stopped(tuning),
        search_text.progress(search),
        search_text.what_mattered(search.importances),
    ]
    yield from map(plain, filter(None, lines))
    best = [trial for trial in search.trials if trial.score is not None][:_MOST_TRIALS]
    if best and search.has_best_trial:
        yield plain(f"The best of {len(search.trials):,} trials, on the seeds that chose them")
        rows = ((configuration(t.params), [str(t.seeds), number(t.score)]) for t in best)
        yield _table(["seeds", "score"], rows)


def _table(headers: list[str], rows: Iterable[tuple[Group | Aggregate | str, list[str]]]) -> Table:
    columns = (Column(header, justify="right", no_wrap=True) for header in headers)
    table = Table(Column("configuration", overflow="fold"), *columns, box=None, pad_edge=False)
    for each, figures in rows:
        table.add_row(plain(each if isinstance(each, str) else each.label), *map(plain, figures))
    return table


def _paragraph(lines: Iterable[str], style: str = "") -> list[RenderableType]:
    texts = [plain(line, style) for line in lines]
    return ["", *texts] if texts else []
