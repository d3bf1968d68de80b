"""The git-ignored folder that keeps slow things between runs, shared by concurrent ones."""

import fcntl
import hashlib
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = (ROOT / ".tools" / "testbed").resolve()  # Docker refuses a data folder behind a link


def fingerprint(recipe):
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:12]


@contextmanager
def locked(name, *, wait=True):
    """Holds a lock across processes, and gives its file."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield lock


def cached(name, make):
    """Returns the folder `name`, which `make(folder)` fills the first time."""
    folder, draft = CACHE / name, CACHE / f"{name}.draft"
    with locked(name):
        if not folder.exists():
            if draft.exists():
                shutil.rmtree(draft)
            draft.mkdir()
            make(draft)
            draft.rename(folder)
    return folder


def borrow(name, cleanup, number=0):
    """Returns the first of the folders `name-0`, `name-1`, ... that is not in use, and its lock.

    The folder is in use until the exit stack `cleanup` closes.
    """
    try:
        lock = cleanup.enter_context(locked(f"{name}-{number}", wait=False))
    except BlockingIOError:
        return borrow(name, cleanup, number + 1)
    return CACHE / f"{name}-{number}", lock
