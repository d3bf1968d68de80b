"""Starts a virtual X display for a run whose environment renders."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator

from cloudrl.core.errors import CloudrlError
from cloudrl.runner.process import orphans

NO_XVFB = "--virtual-display needs Xvfb. Install it: apt-get install xvfb"
# It picks a free number itself, and prints it once it is ready.
_XVFB = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp", "-noreset"]


@contextlib.contextmanager
def virtual_display() -> Iterator[tuple[str, int]]:
    """Yields the display's name and its server's pid."""
    if not shutil.which("Xvfb"):
        raise CloudrlError(NO_XVFB)
    with contextlib.ExitStack() as stack:
        complaints = stack.enter_context(tempfile.TemporaryFile())
        server = orphans.spawn_group(_XVFB, stack, stdout=subprocess.PIPE, stderr=complaints)
        stack.enter_context(server)
        stack.callback(server.terminate)
        assert server.stdout
        number = server.stdout.readline().decode().strip()
        if not number:
            complaints.seek(0)
            raise CloudrlError(f"Xvfb did not start: {complaints.read().decode(errors='replace')}")
        yield f":{number}", server.pid
