"""Starts a project from the files in `starter`."""

import subprocess
from importlib import resources
from pathlib import Path
from shutil import which

from cloudrl.core.errors import Refused
from cloudrl.core.programs import search_path
from cloudrl.spec.names import as_name
from cloudrl.spec.project import FILE_NAME

_FILES = (FILE_NAME, "ppo.py", "requirements.txt", "Dockerfile", ".cloudrlignore")
PIPELINE = ".github/workflows/cloudrl.yml"


def init(folder: Path, *, ci: bool = False) -> dict[str, bool]:
    """Writes the starter files that do not exist yet, and returns for each whether it did.

    With `ci` it also writes the pipeline, which is all that an existing project gets.
    """
    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is a file. Name a folder.")
    sources = {} if ci and (folder / FILE_NAME).exists() else {name: name for name in _FILES}
    if ci:
        sources[PIPELINE] = "pipeline.yml"
    written = {}
    for name, source in sources.items():
        text = (resources.files("cloudrl") / "manage/starter" / source).read_text(encoding="utf-8")
        if name == FILE_NAME:
            text = text.replace("PROJECT", as_name(folder.resolve().name))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
            written[name] = True
        except FileExistsError:
            written[name] = False
    return written


def repository_root(folder: Path) -> Path:
    """Finds the top of the git repository around the folder, or else the folder."""
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def example_can_run(env: dict[str, str]) -> bool:
    """Returns whether the `python` that a run would get has what the example imports."""
    python = which("python", path=search_path(env))
    probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('gymnasium'))"
    return bool(python) and subprocess.run([str(python), "-c", probe]).returncode == 0
