"""A screen of the run's own, for environments that render."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from cloudrl.errors import CloudrlError
from cloudrl.runner.process import processes

NO_XVFB = "--virtual-display needs Xvfb. Install it: apt-get install xvfb"


class Display(NamedTuple):
    name: str
    pid: int


@contextlib.contextmanager
def virtual_display() -> Iterator[Display]:
    if not shutil.which("Xvfb"):
        raise CloudrlError(NO_XVFB)
    with contextlib.ExitStack() as stack:
        complaints = stack.enter_context(tempfile.TemporaryFile())
        tripwire_end, tripwire = os.pipe()
        stack.callback(os.close, tripwire)
        stack.callback(os.close, tripwire_end)
        # It picks a free number itself, and prints it once it is ready.
        server = subprocess.Popen(
            [
                "Xvfb",
                "-displayfd",
                "1",
                "-screen",
                "0",
                "1400x900x24",
                "-nolisten",
                "tcp",
                "-noreset",
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=complaints,
            pass_fds=[tripwire_end],
            start_new_session=True,
            preexec_fn=processes.tripwire(tripwire_end),
        )
        stack.enter_context(server)
        stack.callback(server.terminate)
        assert server.stdout
        number = server.stdout.readline().decode().strip()
        if not number:
            complaints.seek(0)
            raise CloudrlError(f"Xvfb did not start: {complaints.read().decode(errors='replace')}")
        yield Display(f":{number}", server.pid)
