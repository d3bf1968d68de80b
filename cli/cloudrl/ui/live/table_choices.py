"""Defines what a reader can choose about the table of runs."""

from pydantic import Field

from cloudrl.ui.live.part import Choices

ROWS = 100


class TableChoices(Choices):
    metric: str = ""
    sort: str = ""  # a column, after a minus if the greatest come first
    filter: str = ""
    rows: int = Field(ROWS, ge=1)
