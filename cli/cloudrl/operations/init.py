"""Starts a project from the files in `starter`."""

import subprocess
from importlib import resources
from pathlib import Path
from shutil import which

from cloudrl.errors import Refused
from cloudrl.experiment.names import as_name
from cloudrl.experiment.project import FILE_NAME
from cloudrl.runner.environment import search_path

_FILES = (FILE_NAME, "ppo.py", "requirements.txt", "Dockerfile", ".cloudrlignore")


def init(folder: Path) -> dict[str, bool]:
    """For each file, whether it was written. One that exists is left alone."""
    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is a file. Name a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    written = {}
    for name in _FILES:
        text = (resources.files("cloudrl") / "starter" / name).read_text(encoding="utf-8")
        if name == FILE_NAME:
            text = text.replace("PROJECT", as_name(folder.resolve().name))
        try:
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
            written[name] = True
        except FileExistsError:
            written[name] = False
    return written


def example_can_run(env: dict[str, str]) -> bool:
    """Whether the `python` that a run would get has what the example imports."""
    python = which("python", path=search_path(env))
    probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('gymnasium'))"
    return bool(python) and subprocess.run([str(python), "-c", probe]).returncode == 0
