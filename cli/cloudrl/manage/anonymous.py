"""Takes the paths, hosts and people's names out of records, for an anonymous supplement."""

import getpass
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from cloudrl.state.local_paths import LocalPaths, any_of
from cloudrl.state.owners import SHARED_LOGINS

_EVENTS_HOST = re.compile(r"(tfevents\.\d+\.)([^/]+?)((?:\.\d+){0,2}(?:\.v2)?)$")
_REGISTRY = re.compile(r"^[^@]+(?=/)")

# A name can be a plain word, so it is looked for only where users or machines write freely.
_FREE_TEXT = {
    *("params", "base_params", "grid", "env", "command", "template", "sources", "mounts"),
    *("restore", "reason", "warnings", "submit", "problem", "remedy", "notes", "where"),
    *("baseline", "label", "order", "image"),
}
_METRIC_NAMES = {"metric", "metrics", "secondary", "stepless", "scoring", "objectives"}


class Anonymiser:
    """Gives each folder and name a stand-in, so that texts which differed still do."""

    def __init__(self, roots: Iterable[str | None], names: Iterable[str | None]) -> None:
        """`roots` are the places where the project has been. `names` are of hosts and people."""
        known = {*names, socket.gethostname()}
        with suppress(KeyError, OSError):  # a container's user may have only a number
            known.add(getpass.getuser())
        words = {part for it in known if it for part in (it, it.partition("@")[0].split(".")[0])}
        self._names = any_of(words - SHARED_LOGINS - {"localhost"}, r"[^\W_]")
        self._paths = LocalPaths(roots)
        self._stand_ins: dict[str, dict[str, str]] = {}

    def data(self, value: Any, key: str = "", is_free_text: bool = False) -> Any:
        """Returns a copy of JSON data. `key` is the one that it lies under."""
        key = "" if is_free_text else key  # a parameter may have any name
        if key in _METRIC_NAMES:
            return value
        is_free_text |= key in _FREE_TEXT
        if isinstance(value, dict):
            own = value | {"project": "anonymous"} if key == "experiment" else value
            return {name: self.data(each, name, is_free_text) for name, each in own.items()}
        if isinstance(value, list):
            return [self.data(each, "", is_free_text) for each in value]
        if not isinstance(value, str):
            return value
        if key == "image":
            value = _REGISTRY.sub(lambda found: self._stand_in("registry", found[0]), value)
        return self.text(value) if is_free_text else self._paths.hidden(value)

    def text(self, text: str) -> str:
        text = self._paths.hidden(text)
        return self._names.sub(lambda found: self._stand_in("name", found[0]), text)

    def writer(self, path: str) -> str:
        """Handles the name of a metrics file. TensorBoard's have a host, which may be unknown."""
        if found := _EVENTS_HOST.search(path):
            start = self.text(path[: found.start()])
            return start + found[1] + self._stand_in("name", found[2]) + found[3]
        return self.text(path)

    def _stand_in(self, kind: str, text: str) -> str:
        known = self._stand_ins.setdefault(kind, {})
        return known.setdefault(text, f"{kind}-{len(known) + 1}")
