"""Records which process holds a file's lock, and tells whether that process is alive.

A lock that is held proves life anywhere. One that is free proves nothing about another machine,
since GPFS, BeeGFS and Lustre may keep each node's locks to itself.
"""

import contextlib
import fcntl
import io
import json
import os
import re
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

from cloudrl.core.records import decode, encode
from cloudrl.core.store.paths import is_locked
from cloudrl.core.store.rereading import Rereader, retried

# What only one machine mounts at a time. Any other kind may be shared.
_OWN_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "overlay", "tmpfs"}


@dataclass(frozen=True)
class Holder:
    """A process, as it describes itself in the file that it locks."""

    host: str
    pid: int = 0
    birth: str | None = None  # tells it from a later process of that id
    boot: str | None = None  # of its kernel, which containers share and a new name leaves alone
    since: float = 0
    on_own_disk: bool = False  # the file is

    @classmethod
    def of(cls, file: IO[Any]) -> "Holder":
        """Describes this process as the holder of a file."""
        pid = os.getpid()
        return cls(
            socket.gethostname(), pid, start_tick(pid), boot_id(), time.time(), _on_own_disk(file)
        )

    def is_alive(self, file: IO[Any]) -> bool | None:
        """Tells whether the holder of this file is alive, or None if this machine cannot know."""
        # Even on one machine, a second mount of a folder may have locks of its own.
        if is_locked(file) or (self.birth and self.birth == start_tick(self.pid)):
            return True
        return False if self._was_here(file) else None

    def _was_here(self, file: IO[Any]) -> bool:
        """Tells whether the holder ran on this machine, in any container and under any name."""
        if (self.boot and self.boot == boot_id()) or (self.on_own_disk and _on_own_disk(file)):
            return True
        # Another kernel of this name is this machine only if it came before this one.
        is_twin = self.boot and boot_id() and self.since > _boot_time()
        return self.host == socket.gethostname() and not is_twin


@contextlib.contextmanager
def locked(path: Path) -> Iterator[IO[str]]:
    """Makes a file that describes this process, and holds its lock."""

    def begin(name: str) -> IO[str]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(open(name, "w"))
            fcntl.flock(file, fcntl.LOCK_EX)
            print(encode(Holder.of(file)).decode(), file=file, flush=True)
            on_failure.pop_all()
        return file

    with retried(begin, path) as file:
        yield file


def is_holder_alive(path: Path, host: str) -> bool | None:
    """Tells whether the maker of a `locked` file lives. It is on `host` if the file names none."""

    def read(name: str) -> bool | None:
        with io.BufferedReader(Rereader(name)) as file:
            return _holder_in(file.read().decode(errors="replace"), host).is_alive(file)

    return retried(read, path)


def _holder_in(text: str, host: str) -> Holder:
    try:
        return decode(Holder, json.loads(text.partition("\n")[0]))
    except (ValueError, TypeError, AttributeError):  # it was killed before it wrote anything
        return Holder(host, on_own_disk=True)  # so that our own view of the disk decides


def _proc(name: str) -> str:
    """Reads a file of /proc. It is empty on macOS, or for a process that has gone."""
    try:
        return Path("/proc", name).read_text(errors="replace")
    except OSError:
        return ""


@cache
def boot_id() -> str | None:
    """Identifies this boot of the kernel. macOS gives None."""
    return _proc("sys/kernel/random/boot_id").strip() or None


def _boot_time() -> float:
    found = re.search(r"^btime (\d+)", _proc("stat"), re.MULTILINE)
    return float(found[1]) if found else 0


def start_tick(pid: int) -> str | None:
    """Returns the clock tick at which a process started, or None if it is gone."""
    fields = _proc(f"{pid}/stat").rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else None


def _on_own_disk(file: IO[Any]) -> bool:
    mount = re.search(r"^mnt_id:\s+(\d+)", _proc(f"self/fdinfo/{file.fileno()}"), re.MULTILINE)
    if not mount:  # on macOS, the disk that the system itself writes to
        return os.path.isdir("/var") and os.fstat(file.fileno()).st_dev == os.stat("/var").st_dev
    kind = re.search(rf"^{mount[1]} .*? - (\S+)", _proc("self/mountinfo"), re.MULTILINE)
    return bool(kind and kind[1] in _OWN_DISKS)
