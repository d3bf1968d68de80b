"""The keys of removed runs, which no later run takes.

An evaluation or a restore knows a checkpoint by its run's key, so a run that took a removed one's
key would pass for it. The record outlasts the experiment, and is also how `rm` and a submission
notice each other: each writes first, and then looks for what the other has written.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from cloudrl.core.records import Run, decode
from cloudrl.core.store.layout import ExperimentStore, new_submission_id

# Flat, and shared with `gc`, so that one request lists all that concerns a plan.
FOLDER = "_removed"
GC_PREFIX = "gc."  # begins the names of its announcements there
GC_FLAG = "_gc.{}.json"  # announces any archive, on a disk too full for a list or a new folder


@dataclass(frozen=True)
class Retirement:
    """One use of `rm`."""

    keys: list[str]
    whole: bool  # it took the whole experiment
    # The number of each key's archive until then, since the plans that show it may go.
    archives: dict[str, int] = field(default_factory=dict)


class Retired:
    """An experiment's retired keys, as of when this was made or last refreshed."""

    def __init__(self, records: ExperimentStore) -> None:
        self._records, self._store = records, records.store
        self._prefix = hashlib.sha256(records.key().encode()).hexdigest()[:16] + "."
        self.listing: set[str] = set()  # of the whole folder
        self.keys: set[str] = set()
        self.times: dict[str, str] = {}  # when each key was retired, to compare with a plan's id
        self.archives: dict[str, int] = {}
        if not self._store.is_unused:
            self.refresh()
        self.first_listing = self.listing

    def refresh(self) -> list[Retirement]:
        """Returns the retirements that are new."""
        unrecorded = self._unrecorded() - self.keys  # first: a marker goes only once recorded
        listing = set(self._store.backend.keys(FOLDER))
        names = (name for name in listing - self.listing if name.startswith(self._prefix))
        new = []
        for name in sorted(names):
            if record := self._store.read(f"{FOLDER}/{name}", partial(decode, Retirement)):
                new.append(record)
                time = name.removeprefix(self._prefix)
                self.times = dict.fromkeys(record.keys, time) | self.times
                self.archives = record.archives | self.archives
        if unrecorded:  # which do not say how much more is to go
            new.append(Retirement(sorted(unrecorded), whole=True))
        self.listing = listing
        self.keys.update(*(each.keys for each in new))
        return new

    def _unrecorded(self) -> set[str]:
        """Finds the keys that `rm` took on a full disk, where it could only mark them."""
        markers = self._records.submissions() if self._store.backend.local_path("") else {}
        return {key for each in markers.values() for key in each.removed - each.cancelled}

    def add(self, keys: Iterable[str], whole: bool, archives: Mapping[str, int]) -> str:
        """Retires keys, and returns the key of the record."""
        record = f"{FOLDER}/{self._prefix}{new_submission_id()}.json"
        self._store.write(record, Retirement(sorted(keys), whole, dict(archives)))
        return record

    def unretired(self, run: Run) -> Run:
        """Gives the run as it is, or from its start under the next key that is free."""
        while run.key in self.keys:
            run = replace(run, generation=run.generation + 1, after=0)
        return run

    def unused_generation(self) -> int:
        """Gives a generation in which no run is retired."""
        numbers = (key.partition("-")[2] or "0" for key in self.keys)
        return max((int(number) + 1 for number in numbers if number.isdecimal()), default=0)
