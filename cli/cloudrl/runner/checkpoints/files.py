"""Follows the outputs that the checkpoints' glob matches, as they come and go."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable

from cloudrl.model.checkpoint_names import is_draft
from cloudrl.model.checkpoint_series import Saved
from cloudrl.store.paths import remove
from cloudrl.store.workspace import Workspace


class SavedFiles:
    def __init__(self, workspace: Workspace, glob: str) -> None:
        self._workspace = workspace
        self._glob = glob
        # Deleted ones too: they mark where the next one's points begin.
        self.saved: dict[str, Saved] = {}
        self.present: set[str] = set()
        self._link_targets: set[str] = set()

    def scan(self, restored: bool = False) -> bool:
        """Finds the outputs that match, or folders of them. Returns whether any has changed."""
        folder = self._workspace.folder
        matches = {os.path.relpath(path, folder) for path in folder.glob(self._glob)}
        times: dict[str, float] = {}
        self._link_targets = set()
        for name in self._workspace.outputs() if matches else ():
            parts = name.split("/")
            above = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
            match = next((path for path in above if path in matches), None)
            if os.path.islink(folder / name):
                target = self._real(name)
                if match is None or match == name or not self.holding([target], [match]):
                    self._link_targets.add(target)
            elif match and not is_draft(match):
                with contextlib.suppress(FileNotFoundError):
                    times[match] = max(times.get(match, 0), (folder / name).lstat().st_mtime)
        new = {
            path: Saved(path, time, restored)
            for path, time in times.items()
            if path not in self.saved or self.saved[path].time != time
        }
        has_changed = bool(new) or times.keys() != self.present
        self.saved.update(new)
        self.present = set(times)
        return has_changed

    def holding(self, files: Collection[str], paths: Iterable[str]) -> list[str]:
        """The paths that are, or hold, one of the files, which are given by their real paths."""
        tops = {path: self._real(path) + "/" for path in paths} if files else {}
        return [path for path, top in tops.items() if any(f"{f}/".startswith(top) for f in files)]

    def are_in_use(self, paths: list[str], metric_files: Iterable[str]) -> bool:
        """Whether a link leads to one of them, or one holds a metric file."""
        return bool(self.holding([*self._link_targets, *map(self._real, metric_files)], paths))

    def delete(self, path: str) -> None:
        remove(self._workspace.folder / path)
        self.present.remove(path)

    def _real(self, path: str) -> str:
        return os.path.realpath(self._workspace.folder / path)
