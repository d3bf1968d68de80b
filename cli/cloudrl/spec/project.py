"""Finds the project that a command is about."""

import os
from dataclasses import dataclass
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.core.store.root import Store
from cloudrl.spec.default_name import DefaultName
from cloudrl.spec.values import Value
from cloudrl.spec.yaml_file import read_yaml

FILE_NAME = "cloudrl.yaml"
STORE_FOLDER = ".cloudrl"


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
        return DefaultName.read(self.root, Store(str(self.local_store)))

    @property
    def local_store(self) -> Path:
        return self.root / STORE_FOLDER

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
