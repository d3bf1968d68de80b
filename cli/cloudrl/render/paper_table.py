"""A report's scores as a table for a paper, with a row for each task."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cloudrl.analysis.report import Aggregate, Group, Report
from cloudrl.errors import Refused
from cloudrl.render import markup, verdicts

_MOST_DECIMALS = 8

Result = tuple[str, str, str | None]  # two labels, and the winner's if there is one


class Cell(NamedTuple):
    text: str
    is_bold: bool = False


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]
    total: list[Cell] | None  # the row across tasks
    caption: str


def check_can_write(path: Path) -> None:
    if path.suffix.lower() not in (".tex", ".md"):
        raise Refused(f"--table: {path} must end in .tex or .md.")


def paper_table(report: Report, path: Path) -> str:
    if not report.groups:
        raise Refused("--table: no run has a score, so there is nothing to list.")
    table = _table(report)
    return _latex(table) if path.suffix.lower() == ".tex" else _markdown(table)


def _table(report: Report) -> Table:
    decimals, labels, groups = _decimals(report), report.labels, report.groups
    rows = []
    for task in report.tasks:
        results = (
            (
                groups[c.a].label,
                groups[c.b].label,
                None if c.winner is None else groups[c.winner].label,
            )
            for c in report.comparisons
            if groups[c.a].task == task
        )
        texts = {g.label: _mean(g, decimals) for g in groups if g.task == task}
        rows.append(_row(task or report.metric, labels, texts, _winners(results)))
    total = None
    if report.aggregates:
        texts = {each.label: _iqm(each, decimals) for each in report.aggregates}
        winners = _winners((o.a, o.b, o.winner) for o in report.overall)
        total = _row("Normalised IQM (%)", labels, texts, winners)
    return Table(["Task" if report.task else "", *labels], rows, total, _caption(report))


def _row(name: str, labels: list[str], texts: dict[str, str], bold: set[str]) -> list[Cell]:
    return [Cell(name), *(Cell(texts.get(k, "\N{EN DASH}"), k in bold) for k in labels)]


def _winners(results: Iterable[Result]) -> set[str]:
    """Finds the configurations that won every comparison that they were in."""
    results = list(results)
    others = {label for a, b, winner in results for label in (a, b) if label != winner}
    return {winner for _, _, winner in results if winner is not None} - others


def _decimals(report: Report) -> int:
    """Takes enough for two or three digits on every task, and for each gap with a verdict."""

    def for_digits(size: float, digits: int) -> int:
        return digits - 1 - math.floor(math.log10(size)) if size else 0

    sizes = (max(abs(g.mean) for g in report.groups if g.task == task) for task in report.tasks)
    gaps = (abs(each.difference) for each in report.comparisons if each.winner is not None)
    needed = [
        *(for_digits(size, 3 if size >= 1 else 2) for size in sizes),
        *(for_digits(gap, 1) for gap in gaps),
    ]
    return min(max(0, *needed), _MOST_DECIMALS)


def _fixed(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0:.{decimals}f}"


def _mean(group: Group, decimals: int) -> str:
    if group.never_reached == group.n:
        return "never"
    mean = _fixed(group.mean, decimals)
    if group.never_reached:
        return f"> {mean} ({group.n - group.never_reached} of {group.n})"
    return f"{mean} ± {_fixed(group.ci[1] - group.mean, decimals)}" if group.ci else mean


def _iqm(each: Aggregate, decimals: int) -> str:
    iqm, *ends = (_fixed(100 * share, decimals) for share in (each.iqm, *(each.ci or ())))
    return f"{iqm} [{', '.join(ends)}]" if ends else iqm


def _caption(report: Report) -> str:
    fewest, most = (pick(group.n for group in report.groups) for pick in (min, max))
    seeds = (
        f"{fewest} to {most} seeds" if fewest < most else f"{most} seeds" if most > 1 else "1 seed"
    )
    bold = (
        f"it beats {report.baseline}, or is that and beats all"
        if report.baseline
        else "it beats every other"
    )
    never = (
        " Brackets count the runs that get there."
        if any(g.never_reached for g in report.groups)
        else ""
    )
    left_out = f" Runs left out: {len(report.left_out)}." if report.left_out else ""
    return (
        f"{verdicts.heading(report)} Means over {seeds}, with 95% intervals. "
        f"Bold: {bold} in its row (corrected p < 0.05).{never}{left_out}"
    )


def _markdown(table: Table) -> str:
    def line(name: str, cells: Iterable[str]) -> str:
        return f"| {' | '.join([name, *cells])} |"

    header = list(map(markup.markdown, table.header))
    lines = [line(header[0], header[1:]), line(":--", ["--:"] * (len(header) - 1))]
    for name, *cells in [*table.rows, *filter(None, [table.total])]:
        figures = (f"**{text}**" if is_bold else text for text, is_bold in cells)
        lines.append(line(markup.markdown(name.text), figures))
    return "\n".join([*lines, "", markup.markdown(table.caption), ""])


def _latex(table: Table) -> str:
    def line(cells: list[Cell]) -> str:
        figures = (markup.latex(text).replace("-", "$-$") for text, _ in cells[1:])
        marked = (
            rf"\textbf{{{f}}}" if c.is_bold else f for f, c in zip(figures, cells[1:], strict=True)
        )
        return " & ".join([markup.latex(cells[0].text), *marked]) + r" \\"

    lines = [
        f"% {markup.latex(table.caption)}",
        "% It needs no package, and takes booktabs' rules if that is loaded.",
        *(rf"\providecommand{{\{rule}rule}}{{\hline}}%" for rule in ("top", "mid", "bottom")),
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        " & ".join(map(markup.latex, table.header)) + r" \\",
        r"\midrule",
        *map(line, table.rows),
        *([r"\midrule", line(table.total)] if table.total else []),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""])
