"""Brings into the outputs what a command wrote elsewhere in its container, which will vanish."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from cloudrl.model.above import ABOVE
from cloudrl.model.records import Settings
from cloudrl.store.workspace import Workspace, is_cache

_CLOCK_TICK = 0.02  # by which a file's time may lag


class Container:
    """A container as it is just before the command starts."""

    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._workspace = workspace
        self._mounts = tuple(f"{path}/" for path in settings.mounts.values())
        self._began = time.time() - _CLOCK_TICK
        # Without code, the command works in the image's own folder.
        folders = [] if settings.code else [Path.cwd(), *Path.cwd().parents]
        self._before = {each: set(os.listdir(each)) for each in folders if os.access(each, os.R_OK)}

    def rescue(self) -> None:
        self._copy_new_files()
        self._copy_link_targets()

    def _copy_new_files(self) -> None:
        """Copies what is new in or above the working directory, and what has changed below it."""
        for folder, before in self._before.items():
            up = len(Path.cwd().parts) - len(folder.parts)
            names = set(os.listdir(folder))
            if up or folder == folder.parent:  # the rest there is the system's
                names -= before
            # Hidden files are settings and logins, if this is a home.
            for name in (each for each in names if not each.startswith(".")):
                for path in self._files(folder / name):
                    if self._is_new(path):
                        stored = f"{ABOVE}/" * up + str(path.relative_to(folder))
                        _copy(path, self._workspace.folder / stored)

    def _copy_link_targets(self) -> None:
        """Replaces each link to something that the command made outside its folder by a copy."""
        links = self._workspace.links
        for name in links.among(self._workspace.outputs()):
            link = self._workspace.path(name)
            target = Path(os.path.realpath(link))
            if self._workspace.name_of(str(target)) or f"{target}/".startswith(self._mounts):
                continue
            if any(self._files(target)) and all(map(self._is_new, self._files(target))):
                link.unlink()
                for path in self._files(target):
                    _copy(path, link / path.relative_to(target))

    def _files(self, path: Path) -> Iterator[Path]:
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not self._is_left_alone(path):
            for child in path.iterdir():
                yield from self._files(child)

    def _is_left_alone(self, folder: Path) -> bool:
        """Recognises what is stored already, is not the run's, or is of no use afterwards."""
        return (
            folder in (Path.cwd() / "runs", Path(tempfile.gettempdir()))
            or os.path.ismount(folder)
            or not os.access(folder, os.R_OK | os.X_OK)
            or is_cache(str(folder))
        )

    def _is_new(self, path: Path) -> bool:
        return path.lstat().st_ctime >= self._began


def _copy(source: Path, target: Path) -> None:
    if source != target:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)
