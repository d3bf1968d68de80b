"""Writes a report's scores as a table for a paper, with a row for each task."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cloudrl.analysis.intervals import FEWEST_FOR_INTERVAL, Interval
from cloudrl.analysis.report import Group, Report
from cloudrl.analysis.statistics import Comparison
from cloudrl.analysis.verdict_text import NORMALISED_IQM, SeedCounts, heading, which_is_better
from cloudrl.core.errors import Refused
from cloudrl.ui.charts import task_name
from cloudrl.ui.paper import markup

_MOST_DECIMALS, _LARGEST_FIXED = 6, 1e9  # past which a number has an exponent
_MOST_DIGITS = 4  # of a mean, for the sake of its seeds' spread
_WITHHELD = "\N{DAGGER}"

Result = tuple[str, str, str | None, str | None]  # two labels, the winner's, and why it is withheld


class Cell(NamedTuple):
    text: str
    is_bold: bool = False
    seeds: str = ""  # how many have a score, if some do not


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]
    total: list[Cell] | None  # the row across tasks
    notes: list[str]  # short lines, without which it would be misread
    caption: str
    methods: str


def check_can_write(path: Path) -> None:
    if path.suffix.lower() not in (".tex", ".md"):
        raise Refused(f"--table: {path} must end in .tex or .md.")


def paper_table(report: Report, path: Path) -> str:
    if not report.groups:
        raise Refused("--table: no run has a score, so there is nothing to list.")
    table = _table(report)
    return _latex(table) if path.suffix.lower() == ".tex" else _markdown(table)


def _table(report: Report) -> Table:
    seeds, groups = SeedCounts(report), report.groups
    rows, causes = [], []

    def row(name: str, texts: dict[str, str], results: list[Result], *on: str | None) -> list[Cell]:
        entrants = {label for label in seeds.labels if seeds.has_runs(label, *on)}
        bold = _winners(results, entrants, report.baseline)
        causes.extend(withheld := [cause for *_, cause in results if cause])
        cells = (
            Cell(texts.get(label, "\N{EN DASH}"), label in bold, seeds.mark(label, *on))
            for label in seeds.labels
        )
        return [Cell(f"{name} {_WITHHELD}" if withheld else name), *cells]

    for task in seeds.tasks:
        own = [group for group in groups if group.task == task]
        results = [
            (groups[c.a].label, groups[c.b].label, _winner_label(report, c), c.withheld)
            for c in report.comparisons
            if groups[c.a].task == task
        ]
        means = {g.label: (g.mean, _spread(g.ci or g.scores)) for g in own}
        decimals = _decimals(means, results)
        texts = {group.label: _mean(group, decimals) for group in own}
        name = task_name(task) if seeds.tasks[1:] else task or report.metric
        rows.append(row(name, texts, results, task))
    total = None
    if report.aggregates:
        results = [(each.a, each.b, each.winner, each.withheld) for each in report.overall]
        iqms = {each.label: (each.iqm, _spread(each.ci or [0])) for each in report.aggregates}
        decimals = _decimals(iqms, results)
        texts = {each.label: _with_ends(each.iqm, each.ci, decimals) for each in report.aggregates}
        total = row(NORMALISED_IQM, texts, results, *seeds.tasks)

    notes = [which_is_better(report.maximises, is_normalised=bool(total))]
    if any(cell.is_bold for cells in [*rows, total or []] for cell in cells):
        against = f"its tests (baseline: {report.baseline})" if report.baseline else "its row"
        notes.append(f"Bold wins {against}.")
    if causes:
        notes.append(f"{_WITHHELD} A verdict is withheld.")
    header = ["Task" if report.task else "", *seeds.labels]
    return Table(header, rows, total, notes, _caption(report, causes), report.methods)


def _winner_label(report: Report, comparison: Comparison) -> str | None:
    return None if comparison.winner is None else report.groups[comparison.winner].label


def _winners(results: list[Result], entrants: set[str], baseline: str | None) -> set[str]:
    """Finds the configurations that beat the baseline or, without one, every other entrant."""
    wins = {(winner, b if winner == a else a) for a, b, winner, _ in results if winner is not None}

    def rivals(label: str) -> set[str]:
        return entrants - {label} if baseline in (None, label) else {baseline or ""}

    return {label for label, _ in wins if all((label, other) in wins for other in rivals(label))}


def _spread(values: Sequence[float]) -> float:
    return (max(values) - min(values)) / 2


def _decimals(figures: dict[str, tuple[float, float]], results: list[Result]) -> int:
    """Returns how many decimals a row needs, given each label's figure and its spread.

    That is two or three digits of the largest, and one of each spread and of each winner's lead.
    """

    def for_digits(size: float, digits: int) -> int:
        return digits - 1 - math.floor(math.log10(abs(size))) if size else 0

    largest = max((abs(value) for value, _ in figures.values()), default=0)
    leads = (figures[a][0] - figures[b][0] for a, b, winner, _ in results if winner is not None)
    own = (
        min(for_digits(spread, 1), for_digits(value or spread, _MOST_DIGITS))
        if spread
        else for_digits(value, 2)
        for value, spread in figures.values()
    )
    base = for_digits(largest, 3 if largest > 1 else 2)
    return max(0, base, *own, *(for_digits(lead, 1) for lead in leads))


def _fixed(value: float, decimals: int) -> str:
    value = round(value, decimals) + 0
    if value and (decimals > _MOST_DECIMALS or abs(value) >= _LARGEST_FIXED):
        digits = min(decimals + math.floor(math.log10(abs(value))), _MOST_DIGITS - 1)
        return f"{value:.{digits}e}"
    return f"{value:.{decimals if decimals <= _MOST_DECIMALS else 0}f}"


def _mean(group: Group, decimals: int) -> str:
    if group.never_reached == group.n:
        return "never"
    mean = _fixed(group.mean, decimals)
    if group.never_reached:
        return f"> {mean} ({group.n - group.never_reached} of {group.n})"
    if group.ci and math.isclose(group.ci[1] - group.mean, _spread(group.ci), rel_tol=0.01):
        return f"{mean} ± {_fixed(max(_spread(group.ci), 10**-decimals), decimals)}"
    return _with_ends(group.mean, group.ci, decimals)


def _with_ends(value: float, ci: Interval | None, decimals: int) -> str:
    if not ci:
        return _fixed(value, decimals)
    # Rounding must not make it look certain.
    room = 10**-decimals if round(ci[0], decimals) == round(ci[1], decimals) else 0
    value_, low, high = (_fixed(each, decimals) for each in (value, ci[0] - room, ci[1] + room))
    return f"{value_} [{low}, {high}]"


def _caption(report: Report, causes: list[str]) -> str:
    fewest, most = (pick(group.n for group in report.groups) for pick in (min, max))
    seeds = (
        f"{fewest} to {most} seeds" if fewest < most else f"{most} seeds" if most > 1 else "1 seed"
    )
    bold = (
        f"it beats {report.baseline}, or is that and beats all"
        if report.baseline
        else "it beats every other"
    )
    sentences = [
        heading(report),
        f"Means over {seeds}, with 95% intervals.",
        f"Bold: {bold} in its row (corrected p < 0.05).",
    ]
    if not all(group.ci for group in report.groups):
        sentences.append(f"Under {FEWEST_FOR_INTERVAL} seeds, or equal scores, give no interval.")
    if any(group.never_reached for group in report.groups):
        sentences.append("After a lower bound, parentheses count the runs that get there.")
    if report.left_out:
        sentences.append("Where some seeds have no score, a fraction counts those that do.")
    if causes:
        sentences.append(f"Verdicts are withheld as {'; and as '.join(dict.fromkeys(causes))}.")
    return " ".join(sentences)


def _markdown(table: Table) -> str:
    def line(name: str, cells: Iterable[str]) -> str:
        return f"| {' | '.join([name, *cells])} |"

    header = list(map(markup.markdown, table.header))
    lines = [line(header[0], header[1:]), line(":--", ["--:"] * (len(header) - 1))]
    for name, *cells in [*table.rows, *filter(None, [table.total])]:
        figures = (
            (f"**{text}**" if is_bold else text) + (seeds and f" ({seeds})")
            for text, is_bold, seeds in cells
        )
        lines.append(line(markup.markdown(name.text), figures))
    texts = filter(None, [" ".join(table.notes), table.caption, table.methods])
    return "\n\n".join(["\n".join(lines), *map(markup.markdown, texts)]) + "\n"


def _latex(table: Table) -> str:
    def figure(cell: Cell) -> str:
        text = markup.latex(cell.text).replace("-", "$-$")
        seeds = cell.seeds and rf" {{\scriptsize ({cell.seeds})}}"
        return (rf"\textbf{{{text}}}" if cell.is_bold else text) + seeds

    def line(cells: list[Cell]) -> str:
        return " & ".join([markup.latex(cells[0].text), *map(figure, cells[1:])]) + r" \\"

    def note(text: str) -> str:
        return rf"\multicolumn{{{len(table.header)}}}{{l}}{{\scriptsize {markup.latex(text)}}} \\"

    lines = [
        f"% {markup.latex(table.caption)}",
        *([f"% Methods: {markup.latex(table.methods)}"] if table.methods else []),
        "% It needs no package, and takes booktabs' rules if that is loaded.",
        *(rf"\providecommand{{\{rule}rule}}{{\hline}}%" for rule in ("top", "mid", "bottom")),
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        " & ".join(map(markup.latex, table.header)) + r" \\",
        r"\midrule",
        *map(line, table.rows),
        *([r"\midrule", line(table.total)] if table.total else []),
        r"\bottomrule",
        *map(note, table.notes),
        r"\end{tabular}",
    ]
    return "\n".join([*lines, ""])
