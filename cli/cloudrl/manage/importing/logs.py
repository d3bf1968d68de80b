"""Reads the logs of a run that is to be imported, and recognises those that already were."""

import hashlib
import os
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from cloudrl.core.group_by import group_by
from cloudrl.core.records import AttemptReport, Settings, encode
from cloudrl.core.store.metrics import as_lines
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.monitor.last_values import LastValues

_CHUNK = 2**20


class RunLogs:
    """Reads the logs in a run's folder, or the one file that is the whole run."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.names: list[str] = []  # of the files that may hold metrics
        self.skipped: list[str] = []  # what `read` could not, and why
        self._folder, self._patterns = folder, settings.metrics_pattern
        self._links: list[str] = []  # to folders, which may well be other runs'
        self._reader = MetricReader(str(folder), self.skipped.append, settings)

    @classmethod
    def find(cls, path: Path, settings: Settings) -> "RunLogs":
        """Lists the logs in a run's folder, or takes one file as the whole run."""
        if path.is_dir():
            logs, files = cls(path, settings), list[str]()
            for top, folders, names in os.walk(path):
                files += (str(Path(top, name).relative_to(path)) for name in names)
                links = filter(Path.is_symlink, (Path(top, name) for name in folders))
                logs._links += (str(link.relative_to(path)) for link in links)
        else:
            logs, files = cls(path.parent, replace(settings, metrics_file=["*"])), [path.name]
        logs.names = sorted(filter(logs._reader.wants, files))
        return logs

    def fingerprint(self, *labels: object) -> str:
        """Hashes what the files hold and how they are read, whatever their place."""
        digest = hashlib.sha256(encode([labels, self._patterns]))
        for path in filter(Path.is_file, (self._folder / name for name in self.names)):
            with path.open("rb") as stream:
                while chunk := stream.read(_CHUNK):
                    digest.update(chunk)
        return digest.hexdigest()[:32]

    def read(self) -> tuple[bytes, AttemptReport] | None:
        """Returns the points as an attempt records them and its report, or None for no points."""
        began, last_values, lines, times = time.time(), LastValues(None), [], []
        for writer, points in self._reader.read(self.names, final=True):
            # A row with no time of its own got that of this reading, which says nothing.
            saved = self._reader.modified(writer)
            points = [p._replace(time=saved) if p.time >= began else p for p in points]
            last_values.see(writer, points)
            lines.append(as_lines(writer, points))
            times += [points[0].time, points[-1].time]
        if not lines:
            self.skipped += self._reader.empty_files()
            why = "it is a link to a folder, which is followed only if the pattern names it"
            self.skipped += (f"{link}: {why}" for link in self._links)
            return None
        step, metrics = last_values.step_and_metrics()
        seconds, secondary = round(max(times) - min(times), 3), last_values.secondary
        report = AttemptReport("succeeded", seconds, step, metrics, secondary=secondary)
        report = replace(report, stepless=last_values.stepless, warnings=self.skipped)
        return b"".join(lines), report


class PreviousImports:
    """Remembers what earlier imports read, so that no log is stored twice, even if it moved."""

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
