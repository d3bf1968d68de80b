"""Follows the links among a run's outputs, so that they hold wherever the outputs are copied."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cloudrl.core.store.workspace import Workspace

LARGEST_LINKED_FOLDER = 2**30  # of code and inputs: a data set is not stored again for each run


class Links:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.too_large: set[str] = set()  # the links that `needed` has passed over

    def among(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if os.path.islink(self._workspace.path(name))]

    def leads_to(self, link: str) -> str | None:
        """Returns the stored name of a link's target, or None if that is not the run's."""
        target = self._target(link)
        return self._workspace.name_of(target) or self._workspace.name_of(os.path.realpath(target))

    def portable(self, link: str) -> str:
        """Returns a link's target as it is stored: relative within the outputs, else absolute."""
        if name := self.leads_to(link):
            return posixpath.relpath(f"/{name}", f"/{posixpath.dirname(link)}")
        text = os.readlink(self._workspace.path(link))
        is_direct = os.path.isabs(text) and self._workspace.home.name not in text.split("/")
        return text if is_direct else self._target(link)

    def needed(self, outputs: Iterable[str]) -> set[str]:
        """Finds the files of code, inputs and caches that links among the outputs lead to."""
        known = set(outputs)
        needed: set[str] = set()
        waiting = self.among(known)
        while waiting:
            link = waiting.pop()
            name = self.leads_to(link)
            found = set(self._workspace.files_at(name)) - known - needed if name else set()
            size = sum(os.lstat(self._workspace.path(each)).st_size for each in found - {name})
            if size > LARGEST_LINKED_FOLDER:
                self.too_large.add(link)
            else:
                needed |= found
                waiting += self.among(found)
        return needed

    def _target(self, link: str) -> str:
        """Resolves all but the last part of the target, so that a chain of links stays one."""
        path, home = self._workspace.path(link), self._workspace.home
        text = os.readlink(path).rstrip("/") or "/"
        target = os.path.join(os.path.realpath(path.parent), text)
        _, is_own, below = text.rpartition(f"/{home.name}/")
        if is_own and not os.path.lexists(target):  # the store has been moved since
            target = os.path.join(home, below)
        folder, last = os.path.split(target)
        return os.path.normpath(os.path.join(os.path.realpath(folder), last))


def repoint(link: Path, target: str) -> None:
    """Gives a link another target in one step. Its time stays."""
    if os.readlink(link) != target:
        modified, draft = link.lstat().st_mtime_ns, link.with_name(".cloudrl-link")
        draft.unlink(missing_ok=True)
        draft.symlink_to(target)
        os.utime(draft, ns=(modified, modified), follow_symlinks=False)
        draft.replace(link)
