"""Makes a lease for this process, and tells whether the holder of one still lives."""

import os
import socket
import time
from pathlib import Path

from cloudrl.compute.queues.holder import boot_id, start_tick
from cloudrl.core.store.requests import Lease

LEASE_SECONDS = 120  # which allows for a few missed heartbeats, and for clocks that differ
RENEW_EVERY = 30


def new_lease(folder: Path) -> Lease:
    clocks = time.time() + LEASE_SECONDS, time.monotonic()
    return Lease(socket.gethostname(), os.getpid(), _pid_space(), str(folder), *clocks)


def has_expired(lease: Lease) -> bool:
    """On the holder's own machine, time that it spent asleep does not count."""
    is_recent = 0 <= time.monotonic() - lease.awake < LEASE_SECONDS
    return time.time() > lease.expires and not (is_recent and lease.pid_space == _pid_space())


def is_live(lease: Lease | None) -> bool:
    """Goes by the lease's time, though on its own machine a death is seen at once."""
    if lease is None or has_expired(lease):
        return False
    return lease.pid_space != _pid_space() or _is_running(lease.pid)


def _pid_space() -> str:
    """Names this machine, and on Linux this boot of it and this container."""
    try:
        return f"{socket.gethostname()} {boot_id()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:  # macOS has no /proc
        return socket.gethostname()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # it is another user's
        return True
    return not boot_id() or start_tick(pid) is not None  # a zombie keeps its id
