"""Finds a command's programs and modules, in the same way for the checks and for the run."""

from __future__ import annotations

import os
import sys
from pathlib import Path

PORT = "{free-port}"  # as a whole argument
GPU_COUNT = "{gpu-count}"  # with a dash, it is no variable of a shell's or of Python's


def search_path(env: dict[str, str]) -> str:
    """Returns PATH, then cloudrl's own interpreter, for machines with no `python`."""
    return os.pathsep.join([env.get("PATH", os.defpath), os.path.dirname(sys.executable)])


def import_folders(folder: Path) -> list[Path]:
    """Returns those of a snapshot's folders that lead PYTHONPATH."""
    src = folder / "src"
    own = [folder] if (src / "__init__.py").exists() else [src, folder]
    return [path for path in own if path.is_dir() and not _would_hide_stdlib(path)]


def _would_hide_stdlib(folder: Path) -> bool:
    standard = getattr(sys, "stdlib_module_names", ())  # since Python 3.10
    return any(
        name[:-3] in standard
        if name.endswith(".py")
        else name in standard and os.path.exists(f"{folder}/{name}/__init__.py")
        for name in os.listdir(folder)
    )


def with_project_programs(argv: list[str], project: Path) -> list[str]:
    """Points `.venv/bin/python` and the like at the project's environment, not the snapshot."""

    def located(word: str) -> str:
        venv, _, program = word.rpartition("/bin/")
        if venv and os.path.exists(os.path.join(project, venv, "pyvenv.cfg")):
            return os.path.join(project, venv, "bin", program)
        return word

    return [located(word) for word in argv]
