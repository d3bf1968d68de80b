"""Runs a command and takes its time and its memory."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# From a small process, since a child's peak memory starts at its parent's size.
_MEASURE = """
import os, sys, time
began = time.perf_counter()
to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=to_stderr)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)
sys.exit(bool(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its largest process
    cpu_seconds: float


def once(*command, cwd=None, stdin=b""):
    measured = [sys.executable, "-S", "-c", _MEASURE, *command]
    result = subprocess.run(measured, cwd=cwd, input=stdin, capture_output=True)
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stderr[-2000:].decode()}")
    return Cost(*map(float, result.stdout.split()))


def median(measure, times=3):
    return sorted(measure() for _ in range(times))[times // 2]


def timed(action, clock=time.perf_counter):
    began = clock()
    action()
    return clock() - began


def new_folder(parent):
    return Path(tempfile.mkdtemp(dir=parent))


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
