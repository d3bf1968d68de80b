"""Moves a run's folder from `files/` to a deeper place while an attempt lasts, and back.

Scripts write to `../results`. From `files/` that would lead to the store's records, and from
`../..` on to other runs. Whichever of the two places is not the folder is a link to the other, so
that readers find a run in progress, and the absolute paths that a script noted stay true.
"""

from __future__ import annotations

import contextlib
import os
from functools import cached_property
from pathlib import Path

from cloudrl.core.outside_paths import ABOVE
from cloudrl.core.store.layout import FILES
from cloudrl.core.store.paths import remove

WORKING = f".work/_/_/_/_/_/{FILES}"
LEVELS = WORKING.count("/")


class RunFolder:
    def __init__(self, home: Path) -> None:
        self._stored, self._working = home / FILES, home / WORKING
        self.is_bare_above = False  # the folders above it are known to hold nothing else

    @cached_property
    def _levels(self) -> list[tuple[Path, str]]:
        parents = zip(range(1, LEVELS + 1), self._working.parents)
        return [(folder, f"{ABOVE}/" * height) for height, folder in parents]

    @cached_property
    def is_working(self) -> bool:
        """Whether the folder lies in its place for a live attempt."""
        if self._stored.is_symlink():
            return os.readlink(self._stored) == WORKING
        # A runner may have been killed between the move and the link.
        return not self._stored.exists() and self._working.is_dir()

    @property
    def path(self) -> Path:
        return self._working if self.is_working else self._stored

    def levels(self) -> list[tuple[Path, str]]:
        """Lists the folders above the run's, each with the prefix of its files' stored names."""
        return self._levels if self.is_working else []

    def above(self, name: str) -> Path | None:
        """Returns the path of a stored name that lies above the run's folder, or else None."""
        for folder, prefix in reversed(self.levels()) if name.startswith(ABOVE) else ():
            if f"{name}/".startswith(prefix):
                return folder / name[len(prefix) :]
        return None

    def name_of(self, real_path: str) -> str | None:
        """Returns the stored name of a path in or above the run's folder, or else None."""
        parts = os.path.relpath(real_path, os.path.realpath(self.path)).split("/")
        if parts.count("..") > len(self.levels()):
            return None
        return "/".join(ABOVE if part == ".." else part for part in parts)

    def begin_work(self) -> None:
        """Moves the folder, if it exists yet, to its deeper place, and leaves a link."""
        if not self.is_working:
            for folder, _ in reversed(self._levels):  # from the top, so that no call fails
                folder.mkdir(parents=True, exist_ok=True)
            remove(self._working)  # the link, or what a copy of the store has made of it
            with contextlib.suppress(FileNotFoundError):
                os.rename(self._stored, self._working)
            self.is_working = True
        with contextlib.suppress(FileExistsError):
            self._stored.symlink_to(WORKING)

    def look_above(self) -> None:
        """Spares later walks the folders above, if they are bare. No command may be at work."""
        folders = [folder for folder, _ in self.levels()]
        with contextlib.suppress(OSError):  # the command may have deleted them
            pairs = zip(folders, [self._working, *folders])
            self.is_bare_above = all(os.listdir(each) == [inner.name] for each, inner in pairs)

    def end_work(self) -> None:
        """Moves the folder back, and deletes what is left above it."""
        if not self.is_working:
            return
        self._working.mkdir(parents=True, exist_ok=True)  # the command may have deleted it
        below = self._working
        for folder, _ in () if self.is_bare_above else self.levels():
            for name in set(os.listdir(folder)) - {below.name}:
                remove(folder / name)
            below = folder
        self._stored.unlink(missing_ok=True)
        os.rename(self._working, self._stored)
        self.is_working = False
        self._working.symlink_to("../" * LEVELS + FILES)
