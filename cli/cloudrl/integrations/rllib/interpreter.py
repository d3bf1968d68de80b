"""Finds a Python that has RLlib."""

import importlib.util
import shutil
import subprocess
import sys

from cloudrl.core.errors import Refused

_LIBRARIES = ("ray", "torch", "gymnasium")


def find_python() -> str | None:
    """Picks cloudrl's own Python, or else the one on the PATH."""
    if all(map(importlib.util.find_spec, _LIBRARIES)):
        return sys.executable
    probe = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {_LIBRARIES})))"
    is_usable = shutil.which("python") and not subprocess.call(["python", "-c", probe])
    return "python" if is_usable else None


def python_with_rllib(needed: bool) -> str:
    found = find_python()
    if needed and not found:
        raise Refused("This needs the `rllib` extra. Run `pip install 'ray[rllib]' torch`.")
    return found or "python"
