"""Whether a submitter still lives. It holds a file lock, which the kernel frees when it dies."""

import contextlib
import fcntl
import socket
from collections.abc import Iterator
from pathlib import Path

from cloudrl.model.records import Plan
from cloudrl.store.layout import ExperimentStore
from cloudrl.store.paths import is_locked, scratch_folder


def lock_outside_store(records: ExperimentStore, submission: str) -> str | None:
    """Picks a path on the submitter's machine for the lock of a bucket, which cannot hold one."""
    in_folder = records.backend.local_path("")
    return None if in_folder else str(scratch_folder() / f"{submission}.lock")


@contextlib.contextmanager
def present(records: ExperimentStore, plan: Plan) -> Iterator[int]:
    """Holds the lock. A child that inherits the descriptor holds it too."""
    path = _lock_path(records, plan)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield lock.fileno()
        finally:
            _lock_path(records, plan).unlink(missing_ok=True)  # the store may have moved


def is_present(records: ExperimentStore, plan: Plan) -> bool | None:
    """Tells whether a plan's submitter is alive. None if that cannot be known from here."""
    try:
        lock = _lock_path(records, plan).open("rb")
    except FileNotFoundError:
        return False if plan.lock is None or plan.host == socket.gethostname() else None
    except PermissionError:
        return None
    with lock:
        return is_locked(lock)


def _lock_path(records: ExperimentStore, plan: Plan) -> Path:
    return Path(plan.lock or records.backend.url(records.submission_key(plan.id, "lock")))
