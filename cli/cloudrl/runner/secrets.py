"""Keeps a run's secrets out of its log, its metrics' names and its outputs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import IO, cast

from cloudrl.core.errors import first_few
from cloudrl.core.metrics.points import Point
from cloudrl.core.records import Run
from cloudrl.core.secrets.redaction import Named, Redactor, is_distinctive, secrets_in_environment
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.masking import MaskedReader, mask_file

_SMALL_FILE = 2**20


class Secrets(Redactor):
    """Hides the declared secrets, and the credentials among the runner's variables.

    A log hides a declared one wherever it stands, unless metrics are read from that log.
    """

    def __init__(self, values: Iterable[str], named: Named = (), log_is_read: bool = False) -> None:
        values, inherited = list(values), secrets_in_environment()
        self.has_inherited_credentials = any(is_distinctive(value) for _, value in inherited)
        secrets = [*(("", value) for value in values), *named, *inherited]
        super().__init__(secrets)
        self.in_log = Redactor(secrets, () if log_is_read else values, encoded=True)

    @classmethod
    def named(cls, variables: Iterable[str], log_is_read: bool = False) -> Secrets:
        """Takes the values of the declared secrets from these environment variables."""
        own = {name: os.environ.get(name, "") for name in variables}
        return cls(own.values(), own.items(), log_is_read)

    def redact_in_points(self, writer: str, points: list[Point]) -> tuple[str, list[Point]]:
        """Hides secrets in the name of a metric file and in the names of its metrics."""
        tags = {point.metric for point in points} if self else ()
        names = {name: self.redact_in_text(name) for name in tags}
        if any(name != hidden for name, hidden in names.items()):
            points = [point._replace(metric=names[point.metric]) for point in points]
        return self.redact_in_text(writer), points

    def masked(self, stream: IO[bytes]) -> IO[bytes]:
        """Wraps an open output file so that its secrets are masked as it is uploaded."""
        return cast("IO[bytes]", MaskedReader(stream, self)) if self else stream

    def mask_outputs(self, workspace: Workspace) -> list[str]:
        """Masks secrets in the text outputs. Returns a warning if other outputs hold one."""
        names = list(workspace.outputs()) if self else []
        left = sorted(self._mask(workspace, names))
        shown = first_few([self.redact_in_text(name) for name in left])
        warning = f"a secret is in its output {shown}, which anyone who reads the store can see"
        return [warning] if left else []

    def unmask_files(self, workspace: Workspace, run: Run) -> None:
        """Restores the masked secrets in earlier attempts' outputs and in the checkpoint."""
        if not self:
            return
        restored = tuple(f"{path}/" for path, _ in run.checkpoint_files)
        given = (name for name in workspace.code if f"{name}/".startswith(restored))
        for name in {*workspace.outputs(), *given}:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                mask_file(workspace.path(name), self, undo=True)

    def _mask(self, workspace: Workspace, names: list[str]) -> Iterator[str]:
        for name in names:
            path, data = workspace.path(name), os.fsencode(name)
            with contextlib.suppress(OSError):  # it is then among those that are warned of
                mask_file(path, self)
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if not path.is_symlink() and path.stat().st_size <= _SMALL_FILE:
                    data += b"\0" + path.read_bytes()
            if self.find(data):
                yield name
