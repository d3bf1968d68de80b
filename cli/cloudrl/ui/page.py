"""Renders a report's page, and the parts of the live one, from templates/."""

import shlex
from functools import cache
from typing import TYPE_CHECKING

from cloudrl.analysis import verdict_text as verdicts
from cloudrl.analysis.curves import curves, profile_curves
from cloudrl.analysis.number_text import number
from cloudrl.analysis.report import Report
from cloudrl.spec.labels import SHORT_ID
from cloudrl.ui import charts, search_text
from cloudrl.ui.run_text import clock, state_and_reason, time_left
from cloudrl.ui.scatters import scatters

if TYPE_CHECKING:
    from jinja2 import Environment


def page(report: Report) -> str:
    return render_template("report.html", report=report, palette=charts.palette(report.labels))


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
    environment.globals.update(
        search=search_text, scatters=scatters, state_and_reason=state_and_reason
    )
    return environment
