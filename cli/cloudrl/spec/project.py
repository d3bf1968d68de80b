"""Finds the project that a command is about, and keeps its notes in `.cloudrl`."""

import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.core.records import decode
from cloudrl.core.store.root import Store
from cloudrl.spec.names import as_name
from cloudrl.spec.values import Value
from cloudrl.spec.yaml_file import read_yaml

FILE_NAME = "cloudrl.yaml"
STORE_FOLDER = ".cloudrl"
RECENT = "_recent"  # a note for each experiment that was submitted from this folder

_NAME_KEY = "_project.json"
_WRITTEN_KEY = "_written.json"


@dataclass(frozen=True)
class DefaultName:
    """A project's default name, which is its folder's at the first submission and then stays."""

    name: str
    folder: str  # where the project was at its last submission, if that is known
    experiments: dict[str, str] = field(default_factory=dict)  # those kept under another name

    @classmethod
    def read(cls, root: Path, local: Store) -> "DefaultName":
        """Reads the recorded name, or infers it from the notes of earlier submissions from here."""
        if recorded := local.read_note(_NAME_KEY, partial(decode, cls)):
            return recorded
        keys = (f"{RECENT}/{name}" for name in local.backend.keys(RECENT))
        notes = (local.read_note(key, lambda n: (n["name"], n["project"])) for key in keys)
        projects, own = dict(filter(None, notes)), as_name(root.name)
        names = set(projects.values())
        if not names or own in names:
            return cls(own, str(root))
        return cls(names.pop(), "") if len(names) == 1 else cls(own, "", projects)

    def of(self, experiment: str) -> str:
        return self.experiments.get(experiment, self.name)

    def record(self, root: Path, local: Store) -> None:
        local.write(_NAME_KEY, DefaultName(self.name, str(root), self.experiments))


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Project":
        """Finds the nearest folder at or above this one with a cloudrl.yaml, or else this one."""
        folder = folder.resolve()
        roots = (parent for parent in (folder, *folder.parents) if (parent / FILE_NAME).is_file())
        return cls(next(roots, folder))

    @classmethod
    def of(cls, file: Path) -> "Project":
        """Finds the project that an experiment file belongs to."""
        folder, here = file.resolve().parent, Path.cwd().resolve()
        project = cls.around(folder)
        return cls(here) if project.file is None and folder.is_relative_to(here) else project

    @property
    def file(self) -> Path | None:
        path = self.root / FILE_NAME
        return path if path.is_file() else None

    @property
    def name(self) -> str:
        return self.setting("project") or self.default_name.name

    @property
    def default_name(self) -> DefaultName:
        return DefaultName.read(self.root, self._notes)

    @property
    def local_store(self) -> Path:
        return self.root / STORE_FOLDER

    @property
    def _notes(self) -> Store:
        return Store(str(self.local_store))

    def remember_written(self, path: Path) -> None:
        """Notes a file that cloudrl wrote into the project, so that it never counts as code."""
        if path.resolve().is_relative_to(self.root):
            self._notes.prepare()
            times = self._notes.read_note(_WRITTEN_KEY, dict) or {}
            name = os.path.relpath(path.resolve(), self.root)
            self._notes.write(_WRITTEN_KEY, times | {name: path.stat().st_mtime})

    def written(self) -> set[str]:
        """Returns the files that cloudrl wrote and that nobody has changed since."""
        times: dict[str, float] = self._notes.read_note(_WRITTEN_KEY, dict) or {}
        present = (name for name in times if (self.root / name).exists())
        return {name for name in present if (self.root / name).stat().st_mtime == times[name]}

    def moved_here(self, path: Path) -> Path | None:
        """Finds in this project what was at `path`, under a root that no longer exists."""
        gone = (root for root in reversed(path.parents) if not os.path.exists(root))
        places = (self.root / path.relative_to(root) for root in gone)
        return next(filter(os.path.exists, places), None)

    def setting(self, key: str) -> str | None:
        value = read_settings(self.file).get(key) if self.file else None
        return None if value is None or value.content is None else value.text


def read_settings(file: Path) -> dict[str, Value]:
    """Reads the file's top-level keys, which may be spelled like their flags (`stop-window`)."""
    content = read_yaml(file).content or {}
    if not isinstance(content, dict):
        raise Refused(f"{file} must hold keys and values, such as `command: python train.py`.")
    settings: dict[str, Value] = {}
    for key, value in content.items():
        if settings.setdefault(key.replace("-", "_"), value) is not value:
            raise Refused(f"{file}, line {value.line}: '{key}' is given twice; remove one.")
    return settings
