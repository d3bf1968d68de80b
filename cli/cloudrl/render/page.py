"""Renders a report's page, and the parts of the live one, from templates/."""

import shlex
from functools import cache
from typing import TYPE_CHECKING

from cloudrl.analysis.curves import curves, profile_curves
from cloudrl.analysis.report import Report
from cloudrl.experiment.labels import SHORT_ID
from cloudrl.render import charts, search, tables, verdicts
from cloudrl.render.scatters import scatters
from cloudrl.render.tables import clock, number
from cloudrl.render.usage import time_left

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
        loader=jinja2.PackageLoader("cloudrl.render"),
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
