"""Follows the end of a run's log."""

from dataclasses import dataclass

from cloudrl.core.store.layout import node_log
from cloudrl.state.secret_filter import SecretFilter
from cloudrl.ui.live.dashboard_state import WatchedRun
from cloudrl.ui.live.files import local_file
from cloudrl.ui.run_text import without_codes

_TAIL_BYTES = 2**16
_TAIL_LINES = 300


@dataclass
class LogTail:
    """Keeps the end of the log of a run's latest attempt, and fetches only what was added."""

    source: object = None
    offset: int = 0
    data: bytes = b""

    def read(self, run: WatchedRun, node: int = 0) -> str:
        attempt, name = run.status.attempts, node_log(node)
        if self.source != (run.points, attempt, name):
            self.source, self.offset, self.data = (run.points, attempt, name), 0, b""
        file = local_file(run, f"{attempt}/{name}") or run.files.record(attempt, name)
        start = max(self.offset, file.size - _TAIL_BYTES)
        new = b"".join(run.files.chunks(file, start))
        self.offset, self.data = start + len(new), (self.data + new)[-_TAIL_BYTES:]
        text = SecretFilter(run.run.settings).data(self.data).decode(errors="replace")
        lines = text.removesuffix("\n").split("\n")
        # A progress bar draws over itself, so only its last state is kept.
        shown = (line.rstrip("\r").rpartition("\r")[2] for line in lines[-_TAIL_LINES:])
        return "\n".join(map(without_codes, shown))
