"""What a command asks of the file system and of Slurm while it waits and nothing happens.

strace counts each command's metadata calls for two minutes after a quiet one. The cases are
`submit` of 2 or 4,000 local runs, `tune` when new and after 300 trials, `submit --wait` of 500 runs
on Slurm, and `wait` for each. They are measured once, in about ten minutes. On Slurm, `squeue` is
called 1.5 times a minute.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest

from benchmarks.speed.measuring import new_folder, once
from tests.testbed.slurm_cluster import slurm_cluster
from tests.testbed.waiting import wait_until

QUIET, WINDOW = 60, 120  # seconds before the count, and of it
METADATA = "%file,%fstat,%statfs,getdents64,flock"
# Quick until `slow` exists. It scores by its first argument.
TRAIN = """\
test -e "$SLOW" && echo asleep > "$SLOW" && exec sleep 3600
echo "{\\"step\\": 1, \\"return\\": $2}" > metrics.jsonl
"""
SEARCH = ("tune", "--name", "it", "--set", "x=uniform(0,1)", "--seeds", "1", "--confirm", "1")
SUBMIT = ("submit", "--name", "it")


def waiting(scratch):
    if not shutil.which("strace"):
        yield "strace is not installed"
        return
    with contextlib.ExitStack() as stack:
        commands = {}

        def start(label, project, *arguments):
            process = psutil.Popen(
                [sys.executable, "-m", "cloudrl", *arguments],
                cwd=project,
                env=os.environ | {"TMPDIR": str(project.with_suffix(".tmp"))},  # a machine each
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.send_signal, signal.SIGINT)
            commands[label] = process

        def start_and_wait(label, project, *arguments):
            slow = project.with_suffix(".slow")
            slow.touch()
            start(label, project, *arguments)
            wait_until(slow.read_text, timeout=300)
            start(f"  `wait` for {label}", project, "wait", "it")

        few, many, small, large, queued = (_project(scratch) for _ in range(5))
        once("cloudrl", *SEARCH, "--budget", "300", "--parallel", "2", cwd=large)
        once("cloudrl", *SUBMIT, "--seeds", "2000", cwd=many)
        crowd = ("--parallel", "20", "--cpus", "0.1")
        start_and_wait("`submit` of 2 runs", few, *SUBMIT, "--seeds", "2")
        start("`submit` that waits for the machine", few, "submit", "--name", "other")
        start_and_wait("`submit` of 4,000 runs", many, *SUBMIT, "--seeds", "4000", *crowd)
        start_and_wait("a new search", small, *SEARCH, "--budget", "16", "--parallel", "2")
        start_and_wait("a search after 300 trials", large, *SEARCH, "--budget", "400", *crowd)
        with contextlib.suppress(pytest.skip.Exception):  # there is no Slurm here
            cluster = stack.enter_context(slurm_cluster(max_array_size=100))
            stack.enter_context(mock.patch.dict(os.environ, cluster.env))
            on_slurm = ("--queue", "slurm", "--seeds", "500", "--wait")
            start_and_wait("`submit` of 500 runs to Slurm", queued, *SUBMIT, *on_slurm)
        time.sleep(QUIET + 15)  # the last runs have yet to start
        traces = {label: _trace(process, scratch) for label, process in commands.items()}
        for label, (tracer, path) in traces.items():
            tracer.wait()
            if commands[label].poll() is not None:
                raise RuntimeError(f"{label} ended early")
            calls, asked = _count(path.read_text(errors="replace"), commands[label])
            squeue = f", and squeue {asked * 60 / WINDOW:g} times a minute" if asked else ""
            yield f"{label}: {calls / WINDOW:.1f} metadata calls a second{squeue}"


def _project(scratch):
    project = new_folder(scratch)
    project.with_suffix(".tmp").mkdir()
    (project / "train.sh").write_text(TRAIN)
    slow = project.with_suffix(".slow")
    (project / "cloudrl.yaml").write_text(f"command: sh train.sh\nenv: {{SLOW: {slow}}}\n")
    return project


def _trace(process, scratch):
    """Follows its threads and what it starts from now on, and so not its runners."""
    path = scratch / f"{process.pid}.trace"
    command = ["strace", "-f", "-qq", "-e", f"trace={METADATA}", "-e", "signal=none", "-o", path]
    return subprocess.Popen(["timeout", str(WINDOW), *command, "-p", str(process.pid)]), path


def _count(trace, process):
    """Counts its own threads' calls, and the times that it ran squeue."""
    threads = {str(thread.id) for thread in process.threads()}
    callers = re.findall(r"^(\d+) +\w+\(", trace, re.MULTILINE)
    asked = set(re.findall(r'^(\d+) +execve\("[^"]*/squeue"', trace, re.MULTILINE))
    return sum(caller in threads for caller in callers), len(asked)
