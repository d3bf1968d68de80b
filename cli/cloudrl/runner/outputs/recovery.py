"""Recovers the points that a script wrote and its runner did not live to record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from cloudrl.model.points import Point, Segment
from cloudrl.model.records import Settings
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.outputs.storage import FolderStorage
from cloudrl.runner.secrets import Secrets
from cloudrl.store.layout import LOG, METRICS
from cloudrl.store.metrics import as_lines


def recover_points(
    storage: FolderStorage,
    settings: Settings,
    recorded: Iterable[Segment],
    attempt: int,
    secrets: Secrets,
) -> list[Segment]:
    """Appends what the metric files hold beyond `recorded` to the storage's, as the attempt's."""
    workspace, into = storage.workspace, storage.attempt_folder / METRICS
    log = storage.attempt_folder.with_name(str(attempt)) / LOG
    # The attempt that follows reads the same files, and tells of any damage.
    reader = MetricReader(str(workspace.folder), lambda message: None, settings, str(log))
    known = Counter(_identity(writer, point) for _, writer, points in recorded for point in points)
    begun = set()  # a file that came with the code starts with points that are not the run's
    segments = []
    for name, found in reader.read(workspace.outputs(reader.wants), final=True):
        writer, points = secrets.redact_in_points(name, found)
        modified = reader.modified(name)
        new = []
        for point in points:
            identities = (_identity(writer, point), _identity("", point))
            match = next((each for each in identities if known[each]), None)
            if match is not None:
                known[match] -= 1
                begun.add(name)
            elif name in begun or name not in workspace.code:
                new.append(point._replace(time=min(point.time, modified)))
        if new:
            segments.append(Segment(attempt, writer, new))
    if segments:
        with into.open("a+b") as stream:
            stream.seek(0)
            stream.truncate(sum(len(line) for line in stream if line.endswith(b"\n")))
            stream.writelines(as_lines(writer, points, attempt) for _, writer, points in segments)
    return segments


def _identity(writer: str, point: Point) -> int:
    return hash((writer, point.metric, point.step, repr(float(point.value))))
