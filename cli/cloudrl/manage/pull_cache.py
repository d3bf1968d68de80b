"""Remembers what `pull` copied from a bucket, so that pulling again fetches only what differs."""

import contextlib
import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from cloudrl.core.records import decode, encode
from cloudrl.core.store.layout import MANIFEST, ExperimentStore
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.state.run_view import RunView

_RECEIPT = ".pulled.json"


class CachedRunFiles(RunFiles):
    """Reads a run's files from a bucket, and keeps a receipt of those that are copied already."""

    def __init__(
        self,
        records: ExperimentStore,
        view: RunView,
        folder: Path,
        versions: dict[str, str],
        abandoned: threading.Event,
    ) -> None:
        super().__init__(records, view.run)
        self._folder = folder
        self._versions = versions
        self._abandoned = abandoned
        self._is_live = view.held
        self._manifests: dict[str, dict[str, StoredFile]] = {}  # by their version
        self._copies: dict[str, Any] = {}

    def load_receipt(self) -> None:
        """Reads what the last pull copied. Without a sound receipt, everything is fetched."""
        with contextlib.suppress(
            FileNotFoundError, ValueError, TypeError, KeyError, AttributeError
        ):
            receipt = json.loads((self._folder / _RECEIPT).read_bytes())
            for version, files in receipt["manifests"].items():
                self._manifests[version] = {n: decode(StoredFile, f) for n, f in files.items()}
            self._copies = dict(receipt["copies"])

    def stored_keys(self) -> set[str]:
        return set(self._versions)

    def manifest(self, attempt: int) -> dict[str, StoredFile] | None:
        version = self._versions.get(f"{attempt}/{MANIFEST}")
        if self._is_live or version is None:
            return super().manifest(attempt)
        if version not in self._manifests:
            if (files := super().manifest(attempt)) is None:
                return None
            self._manifests[version] = files
        return self._manifests[version]

    def is_current(self, name: str, sources: Sequence[StoredFile]) -> bool:
        """Returns whether the copy was made of these very sources, and is untouched since."""
        try:
            return bool(self._copies.get(name) == self._fingerprint(name, sources))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def remember(self, name: str, sources: Sequence[StoredFile]) -> None:
        self._copies[name] = self._fingerprint(name, sources)

    def save_receipt(self) -> None:
        receipt = {"manifests": self._manifests, "copies": self._copies}
        (self._folder / _RECEIPT).write_bytes(encode(receipt))

    def _fingerprint(self, name: str, sources: Sequence[StoredFile]) -> str:
        status = (self._folder / name).lstat()
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode
        versions = [self._versions.get(key) for file in sources for key, _ in file.parts]
        return hashlib.sha256(encode([stamp, sources, versions])).hexdigest()[:32]

    def chunks(self, file: StoredFile, start: int) -> Iterator[bytes]:
        for chunk in super().chunks(file, start):
            if self._abandoned.is_set():  # or Ctrl-C would wait for every download under way
                raise CancelledError
            yield chunk
