"""The commands that drive a project's experiments from this folder, and what they asked for.

The store cannot show a command that is between two waves of runs, or yet to reach an experiment.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cloudrl.experiment.project import Project
from cloudrl.store.layout import new_submission_id

_FOLDER = "_driving"
_DONE = "done"


@dataclass(frozen=True)
class Drivers:
    """The live commands of an experiment, and the last that ended."""

    are_live: bool
    asked: set[str]  # the ids of their runs
    are_done: bool  # none was stopped short


def log_path(project: Project, experiment: str) -> Path:
    """Locates what detached commands print."""
    return project.local_store / _FOLDER / f"{experiment}.log"


@contextlib.contextmanager
def driving(project: Project, experiment: str, asked: Iterable[str]) -> Iterator[None]:
    """Holds a locked file of the runs' ids, which replaces those of commands that have ended."""
    folder = project.local_store / _FOLDER / experiment
    folder.mkdir(parents=True, exist_ok=True)
    for path, is_live, _ in _files(folder):
        if not is_live:
            path.unlink(missing_ok=True)
    name = new_submission_id()
    with (folder / f".{name}").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(*asked, file=file, flush=True)
        os.rename(file.name, folder / name)
        yield
        print(_DONE, file=file)


def drivers_of(project: Project, experiment: str) -> Drivers:
    files = list(_files(project.local_store / _FOLDER / experiment))
    return Drivers(
        are_live=any(is_live for _, is_live, _ in files),
        asked={word for _, _, words in files for word in words} - {_DONE},
        are_done=all(_DONE in words for _, _, words in files),
    )


def _files(folder: Path) -> Iterator[tuple[Path, bool, list[str]]]:
    for path in sorted(folder.glob("[0-9]*")):
        with contextlib.suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                is_live = False
            except BlockingIOError:
                is_live = True
            yield path, is_live, file.read().split()
