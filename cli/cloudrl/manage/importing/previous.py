"""Remembers what earlier imports read, so that no log is stored twice, even after it has moved."""

import threading
from collections.abc import Collection, Mapping

from cloudrl.core.group_by import group_by


class PreviousImports:
    def __init__(
        self, marks: Mapping[str, str], attempts: Mapping[str, int], places: Collection[str]
    ) -> None:
        """Takes the stored marks, each run's latest attempt, and where logs are found now."""
        self._lock = threading.Lock()
        self._fingerprints: dict[str, str] = {}
        moved_to: dict[str, str] = {}
        for mark, id_ in sorted(marks.items()):
            fingerprint, _, rest = mark.partition(".")
            attempt, _, place = rest.partition(".")
            if attempt == str(attempts.get(id_)):
                self._fingerprints[id_] = fingerprint
                if place in places and id_ not in places:
                    moved_to[id_] = place
        self._ids = {place: id_ for id_, place in moved_to.items()}
        missing = (id_ for id_ in self._fingerprints if id_ not in places and id_ not in moved_to)
        self._missing = group_by(missing, self._fingerprints.get)  # their logs may have moved

    def id_at(self, place: str) -> str:
        return self._ids.get(place, place)

    def has(self, id_: str, fingerprint: str) -> bool:
        return self._fingerprints.get(id_) == fingerprint

    def claim(self, fingerprint: str) -> str | None:
        """Finds the run whose logs these are, if they were imported from somewhere else."""
        with self._lock:
            return ids.pop() if (ids := self._missing.get(fingerprint)) else None


def import_mark(attempt: int, fingerprint: str, place: str) -> str:
    """Returns the mark that tells later imports which logs an attempt was made from."""
    return f"{fingerprint}.{attempt}.{place}"
