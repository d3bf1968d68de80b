"""Makes `poetry run` use the project's environment.

Poetry finds an environment by the project's path, so in a run's folder it would make an empty one.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import lru_cache
from pathlib import Path


def with_poetry_environment(env: dict[str, str], argv: list[str], project: Path) -> dict[str, str]:
    """Activates the project's environment for Poetry, if the command may call it."""
    poetry = _poetry_command(argv, project)
    venv = poetry and _ask_poetry(poetry, os.path.abspath(project), env["PATH"])
    if not venv:
        return env
    env = {**env, "VIRTUAL_ENV": venv}
    if env.get("CONDA_DEFAULT_ENV") == "base":  # with which Poetry ignores VIRTUAL_ENV
        del env["CONDA_DEFAULT_ENV"]
    return env


def _poetry_command(argv: list[str], project: Path) -> tuple[str, ...] | None:
    """Finds the call of Poetry, with its options, such as `-C folder`."""
    for start, word in enumerate(argv):
        if os.path.basename(word) == "poetry" and "run" in argv[start:]:
            first = 0 if argv[start - 1 : start] == ["-m"] else start
            return tuple(argv[first : argv.index("run", start)])
    # A shell script or a Makefile may call it.
    is_python = re.fullmatch(r"python[\d.]*|uv", os.path.basename(argv[0]))
    if not is_python and ("poetry run" in " ".join(argv) or (project / "poetry.lock").exists()):
        return ("poetry",)
    return None


@lru_cache(maxsize=None)
def _ask_poetry(poetry: tuple[str, ...], project: str, path: str) -> str | None:
    """Asks Poetry for the project's environment. If it has none, the run's Poetry will say so."""
    if "/" not in poetry[0] and not shutil.which(poetry[0], path=path):
        return None
    result = subprocess.run(
        [*poetry, "env", "info", "--path"],
        cwd=project,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    lines = os.fsdecode(result.stdout).splitlines()
    return lines[-1] if lines and result.returncode == 0 else None
