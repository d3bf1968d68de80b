"""Reads the logs of one run that is to be imported."""

import hashlib
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from cloudrl.core.records import AttemptReport, Settings, encode
from cloudrl.core.store.metrics import as_lines
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.monitor.last_values import LastValues

_CHUNK = 2**20


@dataclass(frozen=True)
class ParsedLogs:
    metrics: bytes  # as an attempt records them
    report: AttemptReport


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

    def read(self) -> ParsedLogs | None:
        """Parses every point, or returns None if there is none."""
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
        return ParsedLogs(b"".join(lines), report)
