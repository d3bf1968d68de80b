"""Remembers the files that cloudrl wrote into a project, so that they never count as its code."""

import os
from pathlib import Path

from cloudrl.core.store.root import Store
from cloudrl.spec.project import Project

_KEY = "_written.json"


def remember_written(project: Project, path: Path) -> None:
    if path.resolve().is_relative_to(project.root):
        store = Store(str(project.local_store))
        store.prepare()
        name = os.path.relpath(path.resolve(), project.root)
        store.write(_KEY, (store.read_note(_KEY, dict) or {}) | {name: path.stat().st_mtime})


def written(project: Project) -> set[str]:
    """Returns the files that cloudrl wrote and that nobody has changed since."""
    times: dict[str, float] = Store(str(project.local_store)).read_note(_KEY, dict) or {}
    present = (name for name in times if (project.root / name).exists())
    return {name for name in present if (project.root / name).stat().st_mtime == times[name]}
