"""Follows the end of a run's log, as a terminal would show it."""

from cloudrl.core.screen import Screen
from cloudrl.core.store.layout import node_log
from cloudrl.core.store.manifest import StoredFile
from cloudrl.ui.live.dashboard_state import WatchedRun
from cloudrl.ui.live.files import local_file

_LINES = 300
# How far back it reads in turn, until it has that many: a progress bar's line can be megabytes.
_REACHES = 2**16, 2**20, 2**23
_LEFT_OUT = "[cloudrl] {:,.0f} MB are left out here, which `cloudrl logs` prints"


class LogTail:
    """Keeps the end of the log of a run's latest attempt, and fetches only what was added."""

    def __init__(self) -> None:
        self._source: object = None
        self._offset = 0
        self._screen = Screen(_LINES)
        self._start: list[str] = []  # of a log whose last lines reach back too far to be read

    def read(self, run: WatchedRun, node: int = 0) -> str:
        attempt, name = run.status.attempts, node_log(node)
        file = local_file(run, f"{attempt}/{name}") or run.files.record(attempt, name)
        source = run.points, attempt, name
        if source == self._source and 0 <= file.size - self._offset <= _REACHES[-1]:
            self._read_on(run, file)
        else:
            self._source = None  # in case the store fails half way
            self._read_back(run, file)
            self._source = source
        lines = [*([] if self._screen.has_scrolled else self._start), *self._screen.lines]
        # Once more, as a secret may have been split by colours or between two readings.
        return _hidden(run, "\n".join(lines).strip("\n").encode()).decode()

    def _read_on(self, run: WatchedRun, file: StoredFile) -> None:
        self._screen.write(_part(run, file, self._offset))
        self._offset = file.size

    def _read_back(self, run: WatchedRun, file: StoredFile) -> None:
        self._start = []
        for reach in _REACHES:
            start = max(0, file.size - reach)
            data = _part(run, file, start)
            self._screen, self._offset = Screen(_LINES), file.size
            self._screen.write(_from_a_lines_start(data) if start else data)
            if self._screen.has_scrolled or not start:
                return
        screen, (key, size) = Screen(_LINES), file.parts[0]
        screen.write(_part(run, StoredFile([(key, min(size, start, _REACHES[0]))]), 0))
        self._start = [*screen.lines[:-1], _LEFT_OUT.format(max(start / 1e6, 1))]


def _part(run: WatchedRun, file: StoredFile, start: int) -> bytes:
    return _hidden(run, b"".join(run.files.chunks(file, start)))


def _hidden(run: WatchedRun, data: bytes) -> bytes:
    return run.reader.secret_filter(run.view.plan).data(data)


def _from_a_lines_start(data: bytes) -> bytes:
    ends = [end for end in (data.find(b"\n"), data.find(b"\r")) if end >= 0]
    return data[min(ends, default=0) :]
