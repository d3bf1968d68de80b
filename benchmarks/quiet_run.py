"""Counts the file-system metadata calls of a sleeping run's runner, and times how it wakes.

It needs Linux and strace. The cases go at once, and take about three minutes.

It counts calls that take a path, read a file's status, list a folder or take a lock, for two
minutes after a quiet one. Measured once on a busy machine, the runner made 2.3 a second in a folder
store, with no files or with 2,000. In a bucket it made 0.3 with no files and 4.6 with 2,000. A
cancel then ended the run in 14 s in a folder and 21 s in a bucket, and a stop rule in under 1 s.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.testbed.aws import serve
from tests.testbed.environment import isolate
from tests.testbed.stack import Stack
from tests.testbed.waiting import wait_until

# Every call that takes a path, asks for a file's status, lists a folder or takes a lock.
_CALLS = "%file,%stat,%lstat,%fstat,%statfs,%fstatfs,getdents64,flock"
_SCRIPT = """
import json, os, signal, sys, time

board, outputs = sys.argv[1], int(sys.argv[2])
for number in range(outputs):
    os.makedirs(f"saves/{number // 10}", exist_ok=True)
    open(f"saves/{number // 10}/step_{number}.pt", "w").close()
print(json.dumps({"step": 1, "score": 0}), file=open("metrics.jsonl", "w"), flush=True)
signal.signal(signal.SIGUSR1, lambda *_: None)
print(os.getpid(), os.getppid(), file=open(f"{board}/pids", "w"), flush=True)
signal.pause()
os.mkdir("late")  # a new file, and no printed line
print(json.dumps({"step": 2, "score": 9}), file=open("late/metrics.jsonl", "w"), flush=True)
signal.pause()
"""
_CLOUDRL = [sys.executable, "-m", "cloudrl"]


def measure(folder, files, store, ends_by, options):
    project = folder / "project"
    for number in range(files + 1):
        (project / f"package_{number // 10}").mkdir(parents=True, exist_ok=True)
        (project / f"package_{number // 10}/module_{number}.py").touch()
    (project / "sleep.py").write_text(_SCRIPT)
    flags = ["--store", store, "--stop", "score > 5", "--stop-window", "1"]
    flags += ["--checkpoints", "saves/*/*.pt", "--", sys.executable, "sleep.py", folder, str(files)]
    quiet = {"cwd": project, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    env = os.environ | {"TMPDIR": str(folder)}  # or the cases would wait for each other's cores
    with subprocess.Popen([*_CLOUDRL, "submit", *flags], env=env, **quiet) as submit:
        try:
            wait_until(
                lambda: (folder / "pids").exists() and (folder / "pids").read_text(), timeout=300
            )
            script, runner = map(int, (folder / "pids").read_text().split())
            time.sleep(options.quiet)
            calls = _count(runner, options.seconds, folder / "trace")
            began = time.monotonic()
            if ends_by == "cancel":
                subprocess.run([*_CLOUDRL, "cancel", "sleep"], env=env, check=True, **quiet)
            else:
                os.kill(script, signal.SIGUSR1)
            wait_until(lambda: not os.path.exists(f"/proc/{script}"), timeout=300)
            return calls / options.seconds, time.monotonic() - began
        finally:
            submit.terminate()


def _count(pid, seconds, trace):
    command = ["strace", "-f", "-qq", "-e", f"trace={_CALLS}", "-o", trace, "-p", str(pid)]
    subprocess.run(["timeout", str(seconds), *command], check=False)
    lines = trace.read_text().splitlines()
    return sum("(" in line and "resumed>" not in line for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quiet", type=float, default=60, help="seconds before the count")
    parser.add_argument("--seconds", type=float, default=120, help="of the count")
    parser.add_argument("--files", type=int, default=1000, help="of code, and as many outputs")
    options = parser.parse_args()
    isolate(os.environ)
    with tempfile.TemporaryDirectory() as scratch, serve() as aws, ThreadPoolExecutor(4) as pool:
        os.environ["AWS_ENDPOINT_URL"] = aws.endpoint
        bucket = f"s3://{Stack(aws).bucket}"
        cases = [(0, ".cloudrl", "cancel"), (options.files, ".cloudrl", "stop rule")]
        cases += [(0, f"{bucket}/a", "cancel"), (options.files, f"{bucket}/b", "stop rule")]
        futures = [
            pool.submit(measure, Path(scratch, str(number)), *case, options)
            for number, case in enumerate(cases)
        ]
        for (files, store, ends_by), future in zip(cases, futures, strict=True):
            rate, delay = future.result()
            kind = "a bucket" if store.startswith("s3://") else "a folder"
            print(
                f"{files:,} files of code and as many outputs, in {kind}: {rate:.1f} calls a "
                f"second. A {ends_by} then ends it in {delay:.1f} s."
            )


if __name__ == "__main__":
    main()
