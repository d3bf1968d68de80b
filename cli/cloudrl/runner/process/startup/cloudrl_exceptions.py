"""Notes the uncaught exception that ends the command's own Python, or one of a launcher's ranks.

Its message is not noted, since that may hold a secret. `runner/process/exit_causes.py` is the other
end.
"""

import atexit
import os
import sys


def note_in(path: str) -> None:
    rank = os.environ.get("RANK", "")
    if os.environ.get("CLOUDRL_NOTED_RANK") == rank:  # a child, whose failure may be expected
        return
    os.environ["CLOUDRL_NOTED_RANK"] = rank
    if os.path.exists(path):  # the command has gone on from there
        _append(path, rank)
    atexit.register(_note_end, path, rank, os.getpid())


def _note_end(path: str, rank: str, pid: int) -> None:
    error = getattr(sys, "last_value", None)
    if error is not None and os.getpid() == pid:
        length = len(_message(error).partition("\n")[0].rstrip())
        _append(path, " ".join([rank, type(error).__name__, str(length)]))


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # noqa: BLE001 (the script's own `__str__`, of which Python has told already)
        return ""


def _append(path: str, line: str) -> None:
    try:
        with open(path, "ab") as notes:
            notes.write(line.encode(errors="replace") + b"\n")
    except OSError:  # the exit code and the last lines still tell of the failure
        return
