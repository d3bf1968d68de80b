"""Renders a page's parts, and works out what of them a browser lacks."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, get_args

from cloudrl.core.records import State
from cloudrl.ui.live.dashboard_state import code
from cloudrl.ui.live.part import Context, Part, cause_of
from cloudrl.ui.page import render_template

_VERSIONS = 4  # of each part, so that two tabs with different choices each find their last

Lines = list[str | int]  # a number stands for that line of the version which the browser has
Changes = dict[str, tuple[str, Lines]]  # each part's tag and lines, by its name


class Rendered(NamedTuple):
    inputs: object
    tag: str  # changes with the HTML
    lines: list[str]


class Renderer:
    def __init__(self) -> None:
        self._versions: dict[str, list[Rendered]] = {}  # the latest first

    def changes(self, parts: Iterable[Part], shared: Context, have: Collection[str]) -> Changes:
        """Returns each part unless the browser has its tag. Every template gets `shared`."""
        changes: Changes = {}
        for part in parts:
            versions = self._versions.get(part.name, [])
            known = next((each.lines for each in versions if each.tag in have), [])
            now = next((each for each in versions if each.inputs == part.inputs), None)
            now = now or _rendered(part, shared)
            others = (each for each in versions if each.tag != now.tag)
            self._versions[part.name] = [now, *others][:_VERSIONS]
            if now.tag not in have:
                numbers = {line: number for number, line in enumerate(known)}
                changes[part.name] = now.tag, [numbers.get(line, line) for line in now.lines]
        return changes


def _rendered(part: Part, shared: Context) -> Rendered:
    try:
        context = {"code": code, "STATES": get_args(State), **shared, **part.context()}
        html = render_template(f"live/{part.name}.html", **context).strip()
    except Exception as error:  # noqa: BLE001 (it is told in place, and the rest is shown)
        html = render_template("live/problem.html", part=part.name, cause=cause_of(error))
    return Rendered(part.inputs, code(part.name + html), html.split("\n"))
