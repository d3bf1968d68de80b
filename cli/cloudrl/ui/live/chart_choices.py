"""Defines what a reader can choose about the charts."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from cloudrl.ui.live.part import Layout, Words


class ChartChoices(Layout):
    metric: str = ""
    task: str = ""
    x: Literal["steps", "time"] = "steps"
    smooth: float = Field(0, ge=0, le=1)
    seeds: bool = False
    log: bool = False
    zoom: Annotated[tuple[FiniteFloat, FiniteFloat] | None, Words] = None
    hide: Annotated[frozenset[str], Words] = frozenset()  # the codes of configurations
