"""The commands that drive a project's experiments from this folder, and what they asked for.

The store cannot show a command that is between two waves of runs, or yet to reach an experiment.
"""

import contextlib
import fcntl
import logging
import os
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cloudrl.experiment.project import Project
from cloudrl.model.records import Run
from cloudrl.store.layout import new_submission_id
from cloudrl.store.paths import is_locked

log = logging.getLogger(__name__)

_FOLDER = "_driving"
_DONE = "done"


@dataclass(frozen=True)
class Drivers:
    """The live commands of an experiment, and the last that ended."""

    processes: list[str]  # the live ones, each as PID@HOST
    asked: dict[str, int]  # their runs' ids, each with the generation that it was to reach
    are_done: bool  # none was stopped short

    @property
    def are_live(self) -> bool:
        return bool(self.processes)


def log_path(project: Project, experiment: str) -> Path:
    """Locates what detached commands print."""
    return project.local_store / _FOLDER / f"{experiment}.log"


@contextlib.contextmanager
def driving(project: Project, experiment: str, asked: Iterable[Run]) -> Iterator[None]:
    """Holds a locked file of the runs' keys, which replaces those of commands that have ended."""
    folder = project.local_store / _FOLDER / experiment
    folder.mkdir(parents=True, exist_ok=True)
    for path, is_live, _ in _files(folder):
        if not is_live:
            path.unlink(missing_ok=True)
    name = new_submission_id()
    with (folder / f".{name}").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        keys = {run.key for run in asked}
        print(f"{os.getpid()}@{socket.gethostname()}", *keys, file=file, flush=True)
        os.rename(file.name, folder / name)
        yield
        print(_DONE, file=file)


def drivers_of(project: Project, experiment: str) -> Drivers:
    files = list(_files(project.local_store / _FOLDER / experiment))
    asked: dict[str, int] = {}
    for key in {word for _, _, words in files for word in words[1:]} - {_DONE}:
        id_, _, generation = key.partition("-")
        asked[id_] = max(asked.get(id_, 0), int(generation or 0))
    return Drivers(
        processes=[words[0] for _, is_live, words in files if is_live],
        asked=asked,
        are_done=all(_DONE in words for _, _, words in files),
    )


def warn_of_drivers(project: Project, experiment: str) -> None:
    """Tells of commands that may yet start runs, which cancelling the live ones cannot prevent."""
    for process in drivers_of(project, experiment).processes:
        id_, _, host = process.partition("@")
        log.warning(
            "A command on %s may yet start runs of '%s'. `kill %s` there stops it, with all its "
            "experiments.",
            *(host, experiment, id_),
        )


def _files(folder: Path) -> Iterator[tuple[Path, bool, list[str]]]:
    for path in sorted(folder.glob("[0-9]*")):
        with contextlib.suppress(FileNotFoundError), path.open() as file:
            yield path, is_locked(file), file.read().split()
