"""The commands that drive a project's experiments from this folder, and what they asked for.

The store cannot show a command that is between two waves of runs, or yet to reach an experiment.
"""

import contextlib
import logging
import os
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cloudrl.compute.queues.holder import Lock, locked, read_lock
from cloudrl.core.records import Run
from cloudrl.core.store.layout import new_submission_id
from cloudrl.core.store.rereading import retried
from cloudrl.spec.project import Project

log = logging.getLogger(__name__)

_FOLDER = "_driving"
_DONE, _STOPPED = "done", "stopped"


@dataclass(frozen=True)
class Drivers:
    """The live commands of an experiment, and the last that ended."""

    live: list[Lock]  # with those on other machines that may be
    asked: dict[str, int]  # their runs' ids, each with the generation that it was to reach
    are_done: bool  # none was stopped short

    @property
    def are_live(self) -> bool:
        return bool(self.live)


def log_path(project: Project, experiment: str) -> Path:
    """Locates what detached commands print."""
    return project.local_store / _FOLDER / f"{experiment}.log"


@contextlib.contextmanager
def driving(project: Project, experiment: str, asked: Iterable[Run]) -> Iterator[None]:
    """Holds a locked file of the runs' keys, which replaces those of commands that have ended."""
    folder, name = project.local_store / _FOLDER / experiment, new_submission_id()
    for path, lock in _locks(project, experiment).items():
        if lock.is_alive is False:
            path.unlink(missing_ok=True)
    with locked(folder / f".{name}", *{run.key for run in asked}) as file:
        retried(partial(os.rename, folder / f".{name}"), folder / name)
        last_word = _STOPPED
        try:
            yield
            last_word = _DONE
        finally:
            print(last_word, file=file)  # which other machines go by


def drivers_of(project: Project, experiment: str) -> Drivers:
    locks = _locks(project, experiment).values()
    asked: dict[str, int] = {}
    for key in {word for lock in locks for word in lock.words} - {_DONE, _STOPPED}:
        id_, _, generation = key.partition("-")
        asked[id_] = max(asked.get(id_, 0), int(generation or 0))
    return Drivers(
        live=[lock for lock in locks if lock.is_alive is not False],
        asked=asked,
        are_done=all(_DONE in lock.words for lock in locks),
    )


def give_up_on_drivers(project: Project, experiment: str) -> None:
    """Takes the commands on other machines to have stopped, since the user has cancelled."""
    for path, lock in _locks(project, experiment).items():
        if lock.is_alive is None:
            with contextlib.suppress(FileNotFoundError), path.open("r+") as file:
                file.seek(0, os.SEEK_END)
                print(_STOPPED, file=file)


def warn_of_drivers(project: Project, experiment: str) -> None:
    """Tells of commands that may yet start runs, which cancelling the live ones cannot prevent."""
    for lock in drivers_of(project, experiment).live:
        log.warning(
            "A command on %s may yet start runs of '%s'%s. `kill %s` there stops it, with all its "
            "experiments.",
            *(lock.holder.host, experiment, "" if lock.is_alive else ", if it still lives"),
            lock.holder.pid,
        )


def _locks(project: Project, experiment: str) -> dict[Path, Lock]:
    folder, locks = project.local_store / _FOLDER / experiment, {}
    try:
        names = retried(os.listdir, folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    for path in sorted(folder / name for name in names if name[0].isdigit()):
        with contextlib.suppress(FileNotFoundError):
            lock = read_lock(path, socket.gethostname())
            has_ended = _DONE in lock.words or _STOPPED in lock.words
            locks[path] = lock._replace(is_alive=False) if has_ended else lock
    return locks
