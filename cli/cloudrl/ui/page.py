"""Renders a report's page, and the parts of the live one, from templates/."""

import shlex
from functools import cache
from typing import TYPE_CHECKING

from cloudrl.analysis import verdict_text as verdicts
from cloudrl.analysis.curves import curves, profile_curves
from cloudrl.analysis.number_text import number
from cloudrl.analysis.report import Report
from cloudrl.spec.labels import SHORT_ID
from cloudrl.ui import charts
from cloudrl.ui.scatters import scatters
from cloudrl.ui.terminal import search, tables
from cloudrl.ui.terminal.tables import clock
from cloudrl.ui.terminal.usage import time_left

if TYPE_CHECKING:
    from jinja2 import Environment


def page(report: Report) -> str:
    return render_template("report.html", report=report, palette=charts.palette(report))


def render_template(name: str, **context: object) -> str:
    return _environment().get_template(name).render(context)


@cache
def _environment() -> "Environment":
    import jinja2  # only pages need it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cloudrl.ui"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(clock=clock, number=number, quote=shlex.quote, time_left=time_left)
    environment.globals.update(charts=charts, verdicts=verdicts, SHORT_ID=SHORT_ID)
    environment.globals.update(curves=curves, profile_curves=profile_curves)
    environment.globals.update(search=search, scatters=scatters, tables=tables)
    return environment
