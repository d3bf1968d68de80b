"""A report as a terminal shows it."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.table import Table

from cloudrl.analysis.report import Report
from cloudrl.render import verdicts
from cloudrl.render.tables import number, plain
from cloudrl.render.verdicts import interval


def report_text(report: Report) -> Iterator[RenderableType]:
    yield plain(verdicts.heading(report))
    for task in report.tasks:
        yield ""
        if task:
            yield plain(task, "bold")
        groups = (report.groups[index] for index in verdicts.ranked(report, task))
        yield _table(
            ["n", "mean", "95% interval", "median", "IQM"],
            (
                [g.label, str(g.n), number(g.mean), interval(g.ci), number(g.median), number(g.iqm)]
                for g in groups
            ),
        )
        yield from _paragraph(verdicts.verdicts(report, task))
    if report.aggregates:
        yield from ("", plain(f"Across {len(report.tasks)} tasks, in normalised scores", "bold"))
        aggregates = sorted(report.aggregates, key=lambda each: -each.iqm)
        rows = ([each.label, number(each.iqm), interval(each.ci)] for each in aggregates)
        yield _table(["IQM", "95% interval"], rows)
        yield from _paragraph(verdicts.improvements(report))
    if verdicts.is_open(report):
        yield from _paragraph([verdicts.NO_PEEKING], "dim")
    yield from _paragraph(verdicts.left_out(report), "yellow")
    yield from _paragraph((f"Note: {warning}" for warning in report.warnings), "yellow")


def _table(headers: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("configuration", overflow="fold")
    for header in headers:
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def _paragraph(lines: Iterable[str], style: str = "") -> list[RenderableType]:
    texts = [plain(line, style) for line in lines]
    return ["", *texts] if texts else []
