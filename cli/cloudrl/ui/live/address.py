"""Names a choice of experiments in an address, as in `ppo+dqn@1` or `paper:train`."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from cloudrl.ui.live.dashboard_state import code


class Named(NamedTuple):
    """What one name of `cloudrl view` means."""

    name: str
    stage: str = ""  # of a study
    place: str = ""  # its `place_code`, if several stores or projects have that name

    def __str__(self) -> str:
        name, stage, place = (quote(each, safe="@") for each in self)
        return name + (place and f",{place}") + (stage and f":{stage}")

    @property
    def title(self) -> str:
        return f"{self.name}: {self.stage}" if self.stage else self.name


def address_of(names: Iterable[Named]) -> str:
    return "+".join(map(str, names))


def names_in(address: str) -> tuple[Named, ...]:
    return tuple(dict.fromkeys(map(_named, filter(None, address.split("+")))))


def place_code(store: str, project: str) -> str:
    return code(f"{store}/{project}")


def _named(text: str) -> Named:
    whole, _, stage = text.partition(":")
    name, _, place = whole.partition(",")
    return Named(unquote(name), unquote(stage), unquote(place))
