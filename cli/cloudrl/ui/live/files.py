"""Reads what the page shows of a run's files: the end of its log, and its videos."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cloudrl.core.metrics.files import naturally
from cloudrl.core.store.layout import FILES, LOG
from cloudrl.core.store.manifest import StoredFile
from cloudrl.core.store.workspace import Workspace
from cloudrl.state.secret_filter import SecretFilter
from cloudrl.ui.live.dashboard_state import WatchedRun
from cloudrl.ui.run_text import without_codes

# None of these can hold a script, as SVG and HTML can.
VIDEO_TYPES = {".mp4": "video/mp4", ".webm": "video/webm", ".ogv": "video/ogg", ".gif": "image/gif"}

_TAIL_BYTES = 2**16
_TAIL_LINES = 300


@dataclass
class LogTail:
    """Keeps the end of the log of a run's latest attempt, and fetches only what was added."""

    source: object = None
    offset: int = 0
    data: bytes = b""

    def read(self, run: WatchedRun) -> str:
        attempt = run.status.attempts
        if self.source != (run.points, attempt):
            self.source, self.offset, self.data = (run.points, attempt), 0, b""
        file = _local(run, f"{attempt}/{LOG}") or run.files.record(attempt, LOG)
        start = max(self.offset, file.size - _TAIL_BYTES)
        new = b"".join(run.files.chunks(file, start))
        self.offset, self.data = start + len(new), (self.data + new)[-_TAIL_BYTES:]
        text = SecretFilter(run.run.settings).data(self.data).decode(errors="replace")
        lines = text.removesuffix("\n").split("\n")
        # A progress bar draws over itself, so only its last state is kept.
        shown = (line.rstrip("\r").rpartition("\r")[2] for line in lines[-_TAIL_LINES:])
        return "\n".join(map(without_codes, shown))


def video_type(name: str) -> str | None:
    return VIDEO_TYPES.get(PurePosixPath(name).suffix.lower())


def videos(run: WatchedRun) -> dict[str, StoredFile]:
    """Finds the videos among a run's outputs, and sorts them by the numbers in their names."""
    if home := run.files.backend.local_path(run.files.key("")):
        workspace = Workspace(home)
        workspace.adopt_leftovers()  # a run in progress still has its code there
        names = workspace.outputs(lambda name: bool(video_type(name)))
        found = {name: _local(run, f"{FILES}/{name}") for name in names}
    else:
        stored = run.files.outputs(run.status.attempts).items()
        found = {name.removeprefix(f"{FILES}/"): file for name, file in stored if video_type(name)}
    return {
        name: file
        for name in sorted(found, key=naturally)
        if (file := found[name]) and file.size and not file.partial
        if not any(".." in key.split("/") for key, _ in file.parts)
    }


def _local(run: WatchedRun, name: str) -> StoredFile | None:
    """Describes a file of a folder store. One that is gone or lies outside it is empty."""
    backend = run.files.backend
    if not (path := backend.local_path(run.files.key(name))):
        return None
    is_inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(backend.url()))
    return StoredFile([(name, path.stat().st_size)] if is_inside and path.is_file() else [])
