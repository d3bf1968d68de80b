"""Defines what a reader can choose about the charts."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, FiniteFloat

from cloudrl.ui.live.dashboard_state import code
from cloudrl.ui.live.part import Layout, Words

_Lines = BeforeValidator(str.splitlines)
_Zooms = BeforeValidator(lambda text: [each.split(":") for each in text.split()])


class ChartChoices(Layout):
    metric: str = ""  # like the next two, as `link_name` gives it
    also: Annotated[tuple[str, ...], _Lines] = ()  # further metrics
    task: str = ""
    find: str = ""  # words that the listed metrics must have in their names
    x: Literal["steps", "time"] = "steps"
    smooth: float = Field(0, ge=0, le=1)
    seeds: bool = False
    log: bool = False
    # Tasks differ in length, so each has its own range of x, after its code.
    zoom: Annotated[tuple[tuple[str, FiniteFloat, FiniteFloat], ...], _Zooms] = ()
    hide: Annotated[frozenset[str], Words] = frozenset()  # the codes of configurations

    def metrics(self, known: Iterable[str], default: str | None) -> list[str]:
        """Lists the picked metrics. One that no run has logged so far keeps its place."""
        names = {link_name(name): name for name in known}
        picked = [names.get(each, each) for each in (self.metric, *self.also) if each]
        first = [] if self.metric or default is None else [default]
        return list(dict.fromkeys([*first, *picked]))

    def tasks(self, known: list[str]) -> list[str]:
        return [task for task in known if link_name(task) == self.task] or known

    def found(self, metrics: Iterable[str]) -> list[str]:
        """Lists the metrics whose names hold every word searched for, in any case."""
        words = self.find.casefold().split()
        return [name for name in metrics if all(word in name.casefold() for word in words)]

    def zoom_of(self, task: str) -> tuple[float, float] | None:
        ranges = ((min(ends), max(ends)) for own, *ends in self.zoom if own == code(task))
        return next(ranges, None)


def link_name(name: str) -> str:
    """Returns a name as a link holds it: as it is, unless a page could not carry it unchanged."""
    return name if name and name.isprintable() else code(name)


def metric_name(name: str) -> str:
    return name if name.strip() else "(no name)"
