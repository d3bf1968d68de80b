"""Recovers the points that a script wrote, and that its runner died before recording."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator

from cloudrl.core.metrics.files import writer_of
from cloudrl.core.metrics.points import Point, Segment
from cloudrl.core.records import Settings
from cloudrl.core.store.copying import CodeCache
from cloudrl.core.store.layout import LOG, METRICS
from cloudrl.core.store.metrics import as_lines
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.outputs.storage import FolderStorage
from cloudrl.runner.secrets import Secrets


def recover_points(
    storage: FolderStorage,
    settings: Settings,
    recorded: Iterable[Segment],
    attempt: int,
    secrets: Secrets,
) -> list[Segment]:
    """Records the points in the metric files that `recorded` lacks, and returns them."""
    workspace, into = storage.workspace, storage.attempt_folder / METRICS
    log = storage.attempt_folder.with_name(str(attempt)) / LOG
    # The attempt that follows reads the same files, and tells of any damage.
    reader = MetricReader(workspace.path, lambda message: None, settings, str(log))
    known = Counter(_identity(writer, point) for _, writer, points in recorded for point in points)
    names = list(workspace.outputs(reader.wants))
    # A file that was staged may start with points that are not the run's. The code's are known.
    begun, segments = set(), []
    for name, old in _points_in_code(storage, settings, workspace.code.intersection(names)):
        writer, points = secrets.redact_in_points(name, old)
        known.update(_identity(writer, point) for point in points)
        begun.add(name)
    for name, found in reader.read(names, final=True):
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


def _points_in_code(
    storage: FolderStorage, settings: Settings, names: set[str]
) -> Iterator[tuple[str, list[Point]]]:
    """Yields the points that these metric files already held in the snapshot."""
    if not (names and settings.code):
        return
    with contextlib.closing(CodeCache(storage.backend)) as cache:
        code, held = cache.get(settings.code)
        reader = MetricReader(str(code), lambda message: None, settings)
        for name in names.intersection(held):
            yield writer_of(name), []
            old = (code / name).read_bytes()
            with storage.workspace.path(name).open("rb") as now:
                if now.read(len(old)) == old:
                    yield from reader.read([name], final=True)


def _identity(writer: str, point: Point) -> int:
    return hash((writer, point.metric, point.step, repr(float(point.value))))
