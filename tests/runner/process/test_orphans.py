import subprocess
import sys

import pytest

from tests.cli import is_alive
from tests.testbed.waiting import wait_until

RUNNER = """
import contextlib, os, signal, subprocess, sys
from cloudrl.runner.process import orphans

def die(_, group):
    print(group, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[1] != "with no sweeper":
    orphans.start_sweeper()
if sys.argv[1] == "before it has armed the guard":
    orphans._arm = die
command = orphans.spawn_group(["sleep", "600"], contextlib.ExitStack(), stdout=subprocess.DEVNULL)
die(None, command.pid)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has no such guard")
@pytest.mark.parametrize("when", ["before it has armed the guard", "after", "with no sweeper"])
def test_a_command_dies_with_its_runner(when):
    runner = subprocess.run([sys.executable, "-c", RUNNER, when], stdout=subprocess.PIPE)
    command = int(runner.stdout)

    wait_until(lambda: not is_alive(command))
