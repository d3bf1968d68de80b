"""Opens a bundle: a zip of a slim store, with points and provenance, that can only be read."""

import os
import tempfile
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any, NoReturn

from cloudrl.core.errors import Refused
from cloudrl.core.records import decode
from cloudrl.core.store.backend import Entry, Missing
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Store

FORMAT = 1
CONTENTS_KEY = "_bundle.json"
PROJECT = "_bundle"  # which no real project is called
REFERENCES = "_references"  # the files that `normalize` names

_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


@dataclass(frozen=True)
class Contents:
    format: int
    name: str  # of the experiment or study
    reports: dict[str, dict[str, Any]]  # the report settings of each experiment


def is_bundle_name(name: str) -> bool:
    """Tells whether a command's NAME means a file, and not an experiment."""
    if not os.path.isfile(name):
        return False
    with open(name, "rb") as stream:
        return "/" in name or name.lower().endswith(".zip") or stream.read(4) == b"PK\x03\x04"


class Bundle(Store):
    """The store in a bundle. Raises Refused if the file is damaged, or is no bundle."""

    is_bundle = True

    def __init__(self, file: str) -> None:
        super().__init__(os.path.abspath(file))
        self._unchecked = _ZipBackend(file)
        contents = self.read_note(CONTENTS_KEY, _contents)
        if contents is None:
            raise Refused(
                f"{file} is a zip file, but no bundle. `cloudrl pull --bundle` makes one."
            )
        self._contents = contents

    @property
    def records(self) -> ExperimentStore:
        return ExperimentStore(self, PROJECT, self._contents.name)

    def report_settings(self, experiment: str) -> dict[str, Any]:
        """Returns the settings that an experiment's report had when it was bundled."""
        settings = dict(self._contents.reports.get(experiment, {}))
        if key := settings.get("normalize"):
            settings["normalize"] = path = Path(self._scratch.name, Path(key).name)
            with self.backend.open(key) as stream:
                path.write_bytes(stream.read())
        return settings

    @cached_property
    def _scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="cloudrl-bundle-")


def _contents(data: dict[str, Any]) -> Contents:
    if data["format"] > FORMAT:
        raise Refused("A newer cloudrl wrote this bundle. Upgrade cloudrl.")
    return decode(Contents, data)


class _ZipBackend:
    """Reads a zip's files by key. They lie as in a bucket, with a manifest for each attempt."""

    def __init__(self, file: str) -> None:
        self._path, data = os.path.abspath(file), BytesIO(Path(file).read_bytes())
        try:
            self._zip = zipfile.ZipFile(data)
            if damaged := self._zip.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        except _UNREADABLE as error:
            raise Refused(
                f"{file} is damaged, or is no bundle ({error}). Get it again (with `git lfs pull` "
                "if git keeps it there), or make one with `cloudrl pull --bundle`."
            ) from error
        self._files = {each.filename: each for each in self._zip.infolist() if not each.is_dir()}
        self._keys = sorted(self._files)

    def url(self, key: str = "") -> str:
        return f"{self._path}/{key}" if key else self._path

    def local_path(self, key: str) -> None:
        return None

    def exists(self, key: str) -> bool:
        return key in self._files

    def read_range(self, key: str, start: int, end: int) -> bytes:
        with self.open(key, start) as stream:
            return stream.read(end - start)

    def read(self, key: str) -> bytes:
        if key not in self._files:
            raise Missing(f"{self.url(key)} is missing.")
        return self._zip.read(key)

    def open(self, key: str, start: int = 0) -> IO[bytes]:
        return BytesIO(self.read(key)[start:])

    def keys(self, folder: str) -> list[str]:
        if not folder:
            return list(self._keys)
        first, end = map(partial(bisect_left, self._keys), (f"{folder}/", f"{folder}0"))
        return [key[len(folder) + 1 :] for key in self._keys[first:end]]

    def versions(self, folder: str) -> dict[str, str]:
        return {key: str(self._files[f"{folder}/{key}"].CRC) for key in self.keys(folder)}

    def folders(self, folder: str) -> list[str]:
        return sorted({key.partition("/")[0] for key in self.keys(folder) if "/" in key})

    def entries(self, folder: str) -> Iterator[Entry]:
        return (Entry(k, self._files[f"{folder}/{k}"].file_size, 0) for k in self.keys(folder))

    def write(self, *_: object, **__: object) -> NoReturn:
        raise Refused(f"{self._path} is a bundle, which can only be read.")

    create = upload = copy = delete = delete_folder = rehearse_delete = write
