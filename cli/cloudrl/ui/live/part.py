"""Defines a part of the live page, and the choices of the reader that it depends on."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cloudrl.core.errors import CloudrlError

Context = dict[str, object]  # of a template
Words = BeforeValidator(str.split)


class Choices(BaseModel):
    """Holds what the reader has picked. It is in the query string, so a link keeps it."""

    model_config = ConfigDict(frozen=True)


class Layout(Choices):
    width: int = Field(960, ge=200, le=8000)  # of the charts' room, in pixels


class Part(NamedTuple):
    name: str  # of its template, and of its place in the page
    inputs: object  # all that it depends on, so that it is rendered only when that changes
    context: Callable[[], Context] = dict


def cause_of(error: Exception) -> str:
    is_known = isinstance(error, CloudrlError | OSError)
    return str(error).rstrip(".") if is_known else f"{error!r}. This is a bug in cloudrl"
