"""Parses what the user has picked on the page. It is in the query string, so a link keeps it."""

import hashlib
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat

ROWS = 100

_Words = BeforeValidator(str.split)


class Choices(BaseModel):
    model_config = ConfigDict(frozen=True)

    metric: str = ""
    task: str = ""
    x: Literal["steps", "time"] = "steps"
    smooth: float = Field(0, ge=0, le=1)
    seeds: bool = False
    log: bool = False
    zoom: Annotated[tuple[FiniteFloat, FiniteFloat] | None, _Words] = None
    hide: Annotated[frozenset[str], _Words] = frozenset()  # the codes of configurations
    width: int = Field(960, ge=200, le=8000)  # of the charts' room, in pixels
    sort: str = ""  # a column, after a minus if the greatest come first
    filter: str = ""
    rows: int = Field(ROWS, ge=1)
    run: str = ""  # the one that is open


def code(text: str) -> str:
    """Returns a short name for a text, which is safe in a URL and as an element's id."""
    return hashlib.blake2s(text.encode(errors="backslashreplace"), digest_size=6).hexdigest()
