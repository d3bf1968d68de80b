"""A real registry on loopback."""

import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.testbed.tools import require
from tests.testbed.waiting import wait_until


@dataclass
class Registry:
    host: str
    log: Path

    def writes(self):
        """The number of PUT, POST and PATCH requests so far."""
        return len(re.findall(r'\] "(?:PUT|POST|PATCH) /', self.log.read_text()))


@contextmanager
def serve(storage):
    """Serves the folder `storage` on a free port."""
    program = require("docker-registry", "run .ci/install-tools as root")
    settings = {
        "version": "0.1",
        "http": {"addr": "127.0.0.1:0"},
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
    }
    with tempfile.TemporaryDirectory(prefix="registry-") as folder:
        config, log = Path(folder, "config.yml"), Path(folder, "log")
        config.write_text(json.dumps(settings))
        with log.open("w") as output:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", program, "serve", config],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        try:
            yield Registry(wait_until(lambda: _address(process, log)), log)
        finally:
            process.terminate()
            process.wait(timeout=60)


def _address(process, log):
    if process.poll() is not None:
        raise RuntimeError(f"The registry did not start:\n{log.read_text()}")
    listening = re.search(r'listening on (127\.0\.0\.1:\d+)"', log.read_text())
    return listening and listening[1]
