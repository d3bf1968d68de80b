"""A report as one HTML page, with no script and nothing to fetch."""

import shlex
from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources

from cloudrl.analysis.curves import colours, curves
from cloudrl.analysis.report import Report
from cloudrl.experiment.labels import SHORT_ID
from cloudrl.render import charts, verdicts
from cloudrl.render.tables import clock, number
from cloudrl.render.verdicts import interval

_MOST_CURVES = 60


def page(report: Report) -> str:
    return "\n".join(_Page(report).parts())


class _Page:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._colours = colours(report)
        self._keys = {label: index for index, label in enumerate(self._colours)}

    def parts(self) -> Iterator[str]:
        report = self._report
        title = escape(", ".join(dict.fromkeys(run.experiment for run in report.runs)))
        yield '<!doctype html><html lang="en"><meta charset="utf-8">'
        yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
        yield f"<title>{title}</title><style>{self._style()}</style>"
        yield f'<h1>{title}</h1><p class="soft">{escape(verdicts.heading(report))}</p>'
        yield _list([*verdicts.left_out(report), *report.warnings], "warnings")
        if report.aggregates:
            yield from self._across_tasks()
        for task in report.tasks:
            yield from self._task(task)
        yield (
            '<p class="soft">Bands and bars are 95% intervals of the mean, and dots are seeds. '
            "Verdicts use Welch's t, Holm-corrected over all pairs, and a shuffle test. "
            f"{verdicts.NO_PEEKING if verdicts.is_open(report) else ''}</p>"
        )
        yield from self._runs()

    def _style(self) -> str:
        style = (resources.files("cloudrl") / "render" / "page.css").read_text("utf-8")
        return style + "".join(
            f"section:has(.k{key}:hover) g.k{key}.k{key} "
            "{ opacity: 1; * { display: inline } }\n"
            for key in self._keys.values()
        )

    def _across_tasks(self) -> Iterator[str]:
        report = self._report
        aggregates = sorted(report.aggregates, key=lambda each: -each.iqm)
        axis = charts.bar_axis(end for each in aggregates for end in (each.iqm, *(each.ci or ())))
        yield f"<section><h2>Across {len(report.tasks)} tasks, in normalised scores</h2>"
        yield _table(
            ["configuration", "IQM", "95% interval", ""],
            (
                self._row(
                    each.label,
                    [number(each.iqm), interval(each.ci)],
                    charts.interval_bar(axis, self._colours[each.label], each.iqm, each.ci),
                )
                for each in aggregates
            ),
        )
        chances = list(verdicts.improvements(report))
        folded = f"<details><summary>Probability of improvement</summary>{_list(chances)}</details>"
        yield (folded if len(chances) > 6 else _list(chances)) + "</section>"

    def _task(self, task: str | None) -> Iterator[str]:
        report = self._report
        groups = [report.groups[index] for index in verdicts.ranked(report, task)]
        by_label = {curve.label: curve for curve in curves(report, task)}
        axis = charts.bar_axis(end for g in groups for end in (*g.scores, *(g.ci or ())))
        yield f"<section><h2>{escape(task or report.metric)}</h2>"
        drawn = [by_label[group.label] for group in groups[:_MOST_CURVES]]
        yield charts.curve_chart(drawn, self._colours, self._keys)
        if len(groups) > charts.MOST_BANDS:
            yield (
                f'<p class="soft">The best {len(drawn)} curves, with bands for the best '
                f"{charts.MOST_BANDS}. Point at a row or a curve to pick it out.</p>"
            )
        yield _table(
            ["configuration", "n", "mean", "95% interval", "median", "IQM", ""],
            (
                self._row(
                    g.label,
                    [str(g.n), number(g.mean), interval(g.ci), number(g.median), number(g.iqm)],
                    charts.interval_bar(axis, self._colours[g.label], g.mean, g.ci, g.scores),
                )
                for g in groups
            ),
        )
        yield _list(verdicts.verdicts(report, task)) + "</section>"

    def _row(self, label: str, figures: list[str], bar: str) -> str:
        swatch = f'<span class="swatch" style="background:{self._colours[label]}"></span>'
        return (
            f'<tr class="k{self._keys[label]}"><td class="text">{swatch}{escape(label)}</td>'
            f"{_cells(figures)}<td>{bar}</td></tr>"
        )

    def _runs(self) -> Iterator[str]:
        runs, same_code = self._report.runs, self._report.same_code
        made = [
            (each.commit, same_code.get(each.code, each.code), each.image)
            for each in (run.settings for run in runs)
        ]
        origins = {origin: index for index, origin in enumerate(dict.fromkeys(made), 1)}
        yield f"<details{' open' * (len(runs) <= 40)}><summary>The {len(runs):,} runs</summary>"
        yield _table(
            ["made with", "commit", "code snapshot", "image"],
            (
                f"<tr>{_cells([str(index), *(part or 'none' for part in origin)], 'text')}</tr>"
                for origin, index in origins.items()
            ),
            text_columns=4,
        )
        rows = []
        for run, origin in zip(runs, made, strict=True):
            status, settings = run.status, run.settings
            variables = [f"{name}={shlex.quote(value)}" for name, value in settings.env.items()]
            command = " ".join([*variables, shlex.join(status.command)])
            facts = [status.id[:SHORT_ID], status.state, number(run.score), clock(status.seconds)]
            rows.append(
                f'<tr><td class="text"><code>{escape(command)}</code></td>'
                f"{_cells([*facts, str(origins[origin])])}</tr>"
            )
        yield _table(["command", "run", "state", "score", "time", "made with"], rows) + "</details>"


def _table(headers: list[str], rows: Iterable[str], text_columns: int = 1) -> str:
    head = _cells(headers[:text_columns], "text", "th") + _cells(headers[text_columns:], tag="th")
    return f'<div class="scroll"><table><thead><tr>{head}<tbody>{"".join(rows)}</table></div>'


def _cells(texts: Iterable[str], style: str = "", tag: str = "td") -> str:
    opening = f'<{tag} class="{style}">' if style else f"<{tag}>"
    return "".join(f"{opening}{escape(text)}</{tag}>" for text in texts)


def _list(lines: Iterable[str], style: str = "") -> str:
    items = _cells(lines, tag="li")
    return items and f'<ul class="{style}">{items}</ul>'
