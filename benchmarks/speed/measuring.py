"""Runs a command and takes its time and its memory."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its largest process


def once(*command, cwd=None, stdin=b""):
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(stdin)
        given.seek(0)
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, stdin=given, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            printed.seek(0)
            raise RuntimeError(f"{command} failed:\n{printed.read()[-2000:].decode()}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def median(measure, times=3):
    return sorted(measure() for _ in range(times))[times // 2]


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def new_folder(parent):
    return Path(tempfile.mkdtemp(dir=parent))
