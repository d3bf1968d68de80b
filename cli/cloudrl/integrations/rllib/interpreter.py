"""Finds a Python that has RLlib."""

import importlib.util
import shutil
import subprocess
import sys

from cloudrl.errors import Refused

_LIBRARIES = ("ray", "torch", "gymnasium")


def python_with_rllib(needed: bool) -> str:
    """Picks cloudrl's own Python, or else the one on the PATH."""
    if all(map(importlib.util.find_spec, _LIBRARIES)):
        return sys.executable
    probe = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {_LIBRARIES})))"
    if needed and (not shutil.which("python") or subprocess.call(["python", "-c", probe])):
        raise Refused("This needs the `rllib` extra. Run `pip install 'ray[rllib]' torch`.")
    return "python"
