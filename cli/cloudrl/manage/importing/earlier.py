"""What earlier imports read, so that no log is stored twice, even after it has moved."""

import threading
from collections.abc import Collection, Mapping

from cloudrl.core.records import Run
from cloudrl.core.store.layout import ExperimentStore


class Earlier:
    def __init__(
        self, records: ExperimentStore, attempts: Mapping[str, int], places: Collection[str]
    ) -> None:
        """Takes each stored run's latest attempt, and the places at which logs are found now."""
        self._records, self._lock = records, threading.Lock()
        self._fingerprints: dict[str, str] = {}
        moved_to: dict[str, str] = {}
        for mark, id_ in sorted(records.imported().items()):
            fingerprint, _, rest = mark.partition(".")
            attempt, _, place = rest.partition(".")
            if attempt == str(attempts.get(id_)):
                self._fingerprints[id_] = fingerprint
                if place in places and id_ not in places:
                    moved_to[id_] = place
        self._ids = {place: id_ for id_, place in moved_to.items()}
        self._unseen: dict[str, list[str]] = {}  # the runs at none of these places, by fingerprint
        for id_, fingerprint in self._fingerprints.items():
            if id_ not in places and id_ not in moved_to:
                self._unseen.setdefault(fingerprint, []).append(id_)

    def id_at(self, place: str) -> str:
        return self._ids.get(place, place)

    def has(self, id_: str, fingerprint: str) -> bool:
        return self._fingerprints.get(id_) == fingerprint

    def claim(self, fingerprint: str) -> str | None:
        """Finds the run whose logs these are, if they were imported from somewhere else."""
        with self._lock:
            return ids.pop() if (ids := self._unseen.get(fingerprint)) else None

    def note(self, run: Run, attempt: int, fingerprint: str, place: str) -> None:
        self._records.record_import(run, f"{fingerprint}.{attempt}.{place}")
