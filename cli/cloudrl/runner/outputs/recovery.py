"""Recovers the points that a script wrote and its runner did not live to record."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from cloudrl.model.metric_files import is_metric_file
from cloudrl.model.points import Point, Segment
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.secrets import Secrets
from cloudrl.store.metrics import as_lines
from cloudrl.store.workspace import Workspace


def recover_points(
    workspace: Workspace, recorded: Iterable[Segment], attempt: int, into: Path, secrets: Secrets
) -> list[Segment]:
    """Appends what the metric files hold beyond `recorded` to `into`, as the attempt's."""
    known = Counter(_identity(writer, point) for _, writer, points in recorded for point in points)
    # The attempt that follows reads the same files, and tells of any damage.
    reader = MetricReader(str(workspace.folder), warn=lambda message: None)
    begun = set()  # a file that came with the code starts with points that are not the run's
    segments = []
    for name, found in reader.read(workspace.outputs(is_metric_file), final=True):
        writer, points = secrets.redact_in_points(name, found)
        modified = os.path.getmtime(workspace.folder / name)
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
