"""One slot of the local queue: the submitter's end of a long-lived runner."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from cloudrl.compute.queues.local.pool import RunnerDied, RunnerSignalled
from cloudrl.core.records import State
from cloudrl.runner.shutdown import OWN_SIGNAL


class ProcessSlot:
    """Sends runs to one runner process. `LocalEnvironment` describes what the two exchange."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        assert process.stdout
        self._process = process
        self._requests, self._answers = process.stdin, process.stdout
        self.is_spent = False

    @classmethod
    def start(cls, job: dict[str, Any], env: dict[str, str], lock: int) -> "ProcessSlot":
        """Starts a runner, which holds the plan's `lock` for as long as it lives."""
        process = subprocess.Popen(
            [sys.executable, "-m", "cloudrl.runner.worker", json.dumps(job)],
            cwd=Path(__file__).parents[4],  # where no file of the user's shadows a module
            env={**os.environ, **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[lock],
            start_new_session=True,  # it must outlive a kill of our group, to clear up
        )
        return cls(process)

    def execute(self, index: int) -> State | None:
        with contextlib.suppress(BrokenPipeError, ValueError):  # dead or hung up: told below
            os.write(self._requests.fileno(), b"%d\n" % index)  # a buffer would fail at closing
        answer = json.loads(self._answers.readline() or "{}")
        self.is_spent = "state" not in answer or answer["signalled"]
        if answer.get("signalled") and not answer["state"]:
            raise RunnerSignalled("cloudrl's runner was told to stop")
        if "state" in answer:
            state: State | None = answer["state"]
            return state
        code = self._process.wait()
        if code < 0:
            raise RunnerSignalled(f"cloudrl's runner was killed by signal {-code}")
        raise RunnerDied(answer.get("error", f"cloudrl's runner ended with exit code {code}"))

    def stop(self, at_once: bool) -> None:
        if at_once:
            self._requests.close()  # the runner kills its run, if it has one, and ends
        else:
            self._process.send_signal(OWN_SIGNAL)

    def close(self) -> None:
        self.stop(at_once=True)
        self._process.wait()
        self._answers.close()
