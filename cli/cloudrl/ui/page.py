"""Renders the templates in templates/: a report's page, and the parts of the live one."""

import re
import shlex
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from cloudrl.analysis import conclusion
from cloudrl.analysis import verdict_text as verdicts
from cloudrl.analysis.curves import profile_curves
from cloudrl.analysis.number_text import number
from cloudrl.spec.labels import SHORT_ID
from cloudrl.ui import charts, search_text
from cloudrl.ui.run_text import clock, state_and_reason, time_left
from cloudrl.ui.scatters import scatters

if TYPE_CHECKING:
    from jinja2 import Environment

_CODE = re.compile(r"(?<!\S)(`[\w .:@={}-]+`|--[a-z][\w-]{0,24})")


def render_template(name: str, **context: object) -> str:
    return _environment().get_template(name).render(context)


def render_for_others(name: str, cleaned: Callable[[str], str], **context: object) -> str:
    """Renders a template, and passes each text that it prints through `cleaned`."""

    def finalize(value: object) -> object:
        is_markup = hasattr(value, "__html__")  # whose texts have been through it
        return cleaned(value) if isinstance(value, str) and not is_markup else value

    return _environment().overlay(finalize=finalize).get_template(name).render(context)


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
    environment.globals.update(
        charts=charts, verdicts=verdicts, SHORT_ID=SHORT_ID, conclusion=conclusion
    )
    environment.globals.update(profile_curves=profile_curves, state_and_reason=state_and_reason)
    environment.globals.update(search_text=search_text, scatters=scatters, split_code=_CODE.split)
    return environment
