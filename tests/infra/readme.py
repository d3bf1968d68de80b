"""The README's own lines, run by a shell."""

import os
import re
import subprocess

from tests.testbed.cache import ROOT


def lines(holding):
    """The lines of the one shell block that holds this text."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if holding in block)
    return block.splitlines()


def run(script, folder, **settings):
    result = subprocess.run(
        ["bash", "-ec", "\n".join(script)],
        cwd=folder,
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
