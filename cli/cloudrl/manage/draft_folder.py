"""Fills an empty folder in such a way that a killed command can simply be run again."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.core.store.paths import locked, remove

_DRAFT = ".cloudrl-unfinished"
_MOVING = ".cloudrl-unfinished.json"  # the names that move out of the draft


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields a draft folder, whose content moves into `folder` once it is complete.

    The draft lies inside, since the folder may be a mount point or somebody's working directory.
    """
    if os.path.lexists(folder) and not folder.is_dir():
        raise _not_empty(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / _DRAFT
    with locked(folder):
        if set(os.listdir(folder)) - {_DRAFT, _MOVING, *_moved(folder)}:
            raise _not_empty(folder)
        _take_back(folder)
        try:
            draft.mkdir()
            yield draft
            names = os.listdir(draft)
            (folder / _MOVING).write_text(json.dumps(names))
            for name in names:
                os.rename(draft / name, folder / name)
        except BaseException:
            _take_back(folder)
            if is_new:
                with contextlib.suppress(OSError):  # somebody has put a file there
                    folder.rmdir()
            raise
        draft.rmdir()
        (folder / _MOVING).unlink()


def _moved(folder: Path) -> set[str]:
    """Finds what an unfinished command has moved out of its draft."""
    try:
        names = set(json.loads((folder / _MOVING).read_text())).intersection(os.listdir(folder))
    except (FileNotFoundError, json.JSONDecodeError):  # it has moved nothing yet
        return set()
    return {name for name in names if not os.path.lexists(folder / _DRAFT / name)}


def _take_back(folder: Path) -> None:
    for name in (*_moved(folder), _MOVING, _DRAFT):
        remove(folder / name)


def _not_empty(folder: Path) -> Refused:
    return Refused(f"{folder} is not an empty folder. Give --to a new one.")
