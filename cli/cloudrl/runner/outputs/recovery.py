"""Recovers the points that a script wrote and its runner did not live to record."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from cloudrl.model.metric_files import is_metric_file
from cloudrl.model.points import Batch, Point
from cloudrl.runner.metrics import MetricReader
from cloudrl.runner.secrets import Secrets
from cloudrl.store.metrics import as_lines
from cloudrl.store.workspace import Workspace


def recover_points(
    workspace: Workspace, recorded: Iterable[Batch], attempt: int, into: Path, secrets: Secrets
) -> list[Batch]:
    """Appends what the metric files hold beyond `recorded` to `into`, as the attempt's."""
    known = Counter(_identity(writer, point) for _, writer, points in recorded for point in points)
    batches = [Batch(attempt, *batch) for batch in _unknown(workspace, known, secrets)]
    if batches:
        with into.open("a+b") as stream:
            stream.seek(0)
            stream.truncate(sum(len(line) for line in stream if line.endswith(b"\n")))
            stream.writelines(as_lines(writer, points, attempt) for _, writer, points in batches)
    return batches


def _unknown(
    workspace: Workspace, known: Counter[int], secrets: Secrets
) -> Iterator[tuple[str, list[Point]]]:
    # The attempt that follows reads the same files, and tells of any damage.
    reader = MetricReader(str(workspace.folder), warn=lambda message: None)
    begun = set()  # a file that came with the code starts with points that are not the run's
    for name, batch in reader.read(workspace.outputs(is_metric_file), final=True):
        writer, points = secrets.hide_in_points(name, batch)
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
            yield writer, new


def _identity(writer: str, point: Point) -> int:
    return hash((writer, point.metric, point.step, repr(float(point.value))))
