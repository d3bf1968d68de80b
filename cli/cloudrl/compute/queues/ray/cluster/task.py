"""The body of every Ray task. It travels by value, since a node need not have cloudrl."""

from __future__ import annotations

import os
import subprocess
import sys
from collections import deque

_OF_THIS_WORKER = ("RAY_JOB_ID", "RAY_RAYLET_PID", "RAY_JOB_CONFIG_JSON_ENV_VAR")


def run_on_node(bootstrap: str, job: str) -> tuple[int, str]:
    """Runs the bootstrap, which stops with this worker. Returns its exit code and last line."""
    env = {name: value for name, value in os.environ.items() if name not in _OF_THIS_WORKER}
    # A script's own `ray.init()` must not wait for the resources that its run is holding.
    env.update(CLOUDRL_JOB=job, RAY_ADDRESS="local")
    with subprocess.Popen(
        [sys.executable, "-c", bootstrap],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        assert process.stdout
        last: deque[str] = deque(maxlen=1)
        for line in process.stdout:
            print(line, end="")
            last.append(line)
        return process.wait(), "".join(last).strip()
