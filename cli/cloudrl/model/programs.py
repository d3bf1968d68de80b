"""How a command's words find their programs, alike when it is checked and when it runs."""

from __future__ import annotations

import os
import sys
from pathlib import Path

PORT = "{free-port}"  # as a whole argument
GPU_COUNT = "{gpu-count}"  # with a dash, it is no variable of a shell's or of Python's


def search_path(env: dict[str, str]) -> str:
    """Returns PATH, then cloudrl's own interpreter, for machines with no `python`."""
    return os.pathsep.join([env.get("PATH", os.defpath), os.path.dirname(sys.executable)])


def with_project_programs(argv: list[str], project: Path) -> list[str]:
    """Points `.venv/bin/python` and the like at the project's environment, not the snapshot."""

    def located(word: str) -> str:
        venv, _, program = word.rpartition("/bin/")
        if venv and os.path.exists(os.path.join(project, venv, "pyvenv.cfg")):
            return os.path.join(project, venv, "bin", program)
        return word

    return [located(word) for word in argv]
