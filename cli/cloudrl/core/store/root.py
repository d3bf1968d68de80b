"""A whole store: its format version, and its projects."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.records import Record, encode
from cloudrl.core.store.backend import Backend, Missing
from cloudrl.core.store.folder import FolderBackend

FORMAT = 1
FORMAT_KEY = "_cloudrl-store.json"  # no project's name starts with an underscore


class Damaged(CloudrlError):
    """A record that cannot be understood."""

    @classmethod
    def at(cls, url: str, cause: Exception) -> Damaged:
        return cls(f"{url} is damaged ({cause}). Restore it, or delete it.")


def open_backend(url: str) -> Backend:
    if url.startswith("s3://"):
        from cloudrl.core.store.s3 import S3Backend  # importing boto3 takes longer than a short run

        return S3Backend(url)
    if "://" in url:
        raise Refused(f"The store '{url}' is neither a folder nor an s3:// URL.")
    return FolderBackend(url)


class Store:
    def __init__(self, url: str) -> None:
        self.backend = open_backend(url)
        self._format = self.read(FORMAT_KEY, lambda data: int(data["format"]))
        if self._format is not None and self._format > FORMAT:
            raise Refused(
                f"The store {self.url} has format {self._format}, and this cloudrl reads up to "
                f"{FORMAT}. Upgrade cloudrl."
            )

    @property
    def url(self) -> str:
        return self.backend.url()

    @property
    def is_unused(self) -> bool:
        """Whether nothing had been stored in it when it was opened."""
        return self._format is None

    def prepare(self) -> None:
        """Makes the store ready for its first write."""
        if self._format is not None:
            return
        if self.backend.local_path("") and not self.backend.keys(""):
            self.backend.write(".gitignore", b"*\n")
        self.write(FORMAT_KEY, {"format": FORMAT})
        self._format = FORMAT

    def projects(self) -> list[str]:
        return sorted(name for name in self.backend.folders("") if not name.startswith("_"))

    def experiments(self, project: str) -> list[str]:
        return sorted(self.backend.folders(project))

    def read(self, key: str, parse: Callable[[Any], Record]) -> Record | None:
        try:
            with self.backend.open(key) as stream:
                text = stream.read()
        except Missing:
            return None
        try:
            return parse(json.loads(text))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise Damaged.at(self.backend.url(key), error) from error

    def read_note(self, key: str, parse: Callable[[Any], Record]) -> Record | None:
        """Reads a record that is only a convenience, and takes a damaged one for none."""
        try:
            return self.read(key, parse)
        except Damaged:
            return None

    def write(self, key: str, record: Any) -> None:
        self.backend.write(key, encode(record))
