"""Reads what an attempt stored: its log, its metrics and the run's outputs.

In a bucket, a file may be in several parts, and the attempt's manifest says which make one
whole upload. In a folder there is no manifest, because the files are simply there.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cloudrl.core.records import Run, decode
from cloudrl.core.store.backend import Backend, Missing, Slice
from cloudrl.core.store.layout import FILES, MANIFEST, ExperimentStore
from cloudrl.core.store.paths import inside, replacing
from cloudrl.core.store.rereading import repeated

FILES_AT_ONCE = 4
_CHUNK = 2**20
_LARGEST_RANGE = 2**22


@dataclass(frozen=True)
class StoredFile:
    parts: list[tuple[str, int]] = field(default_factory=list)  # key below the run, and size
    executable: bool = False
    modified: float | None = None  # scripts find their latest checkpoint by it
    link: str | None = None
    partial: bool = False  # the script still had it open, so no attempt gets it back

    @property
    def size(self) -> int:
        return sum(size for _, size in self.parts)


class RunFiles:
    def __init__(self, records: ExperimentStore, run: Run) -> None:
        self._store = records.store
        self._prefix = records.run_prefix(run)

    @property
    def backend(self) -> Backend:
        return self._store.backend

    def key(self, name: str) -> str:
        return f"{self._prefix}/{name}"

    def stored_keys(self) -> set[str]:
        return set(self.backend.keys(self._prefix))

    def commit(self, attempt: int, files: dict[str, StoredFile]) -> None:
        self._store.write(self.key(f"{attempt}/{MANIFEST}"), {"files": files})

    def manifest(self, attempt: int) -> dict[str, StoredFile] | None:
        def parse(data: dict[str, Any]) -> dict[str, StoredFile]:
            return {name: decode(StoredFile, entry) for name, entry in data["files"].items()}

        return self._store.read(self.key(f"{attempt}/{MANIFEST}"), parse)

    def outputs(self, attempt: int) -> dict[str, StoredFile]:
        """Returns the outputs in the last whole upload of this attempt, or of an earlier one."""
        for number in range(attempt, 0, -1):
            if (files := self.manifest(number)) is not None:
                return {name: file for name, file in files.items() if name.startswith(FILES + "/")}
        return {}

    def output(self, attempt: int, name: str) -> bytes | None:
        """Reads a small file of the run's folder, or returns None if it has none of that name."""
        path = self.backend.local_path(self.key(f"{FILES}/{name}"))
        if path is not None:
            if not repeated(path.is_file):
                return None
            with self.backend.open(self.key(f"{FILES}/{name}")) as stream:  # which may be confined
                return stream.read()
        file = self.outputs(attempt).get(f"{FILES}/{name}")
        return None if file is None else b"".join(self.chunks(file, 0))

    def record(self, attempt: int, name: str) -> StoredFile:
        """Returns an attempt's log or metrics as they are stored now."""
        path = self.backend.local_path(self.key(f"{attempt}/{name}"))
        if path is None:
            return (self.manifest(attempt) or {}).get(name, StoredFile())
        if not repeated(path.exists):
            return StoredFile()
        status = repeated(path.stat)
        return StoredFile([(f"{attempt}/{name}", status.st_size)], modified=status.st_mtime)

    def read(
        self, attempt: int, name: str, start: int = 0, file: StoredFile | None = None
    ) -> Iterator[bytes]:
        """Yields an attempt's log or metrics from byte `start` on, as far as they are stored.

        `file` is their `record`, if the caller has just read that.
        """
        tried = None
        while True:
            file = file or self.record(attempt, name)
            try:
                for chunk in self.chunks(file, start):
                    start += len(chunk)
                    yield chunk
                return
            except Missing:  # the attempt may have joined the parts meanwhile
                if file == tried:
                    raise
                tried, file = file, None

    def lines(
        self, attempt: int, name: str, start: int = 0, file: StoredFile | None = None
    ) -> Iterator[bytes]:
        return whole_lines(self.read(attempt, name, start, file))

    def download(
        self,
        files: dict[str, StoredFile],
        folder: Path,
        done: Callable[[str], object] = id,
        drafts: Path | None = None,
    ) -> None:
        def fetch(name: str) -> None:
            with replacing(inside(folder, name), drafts) as draft:
                self._write(files[name], draft)
            done(name)

        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(fetch, [name for name in files if files[name].link is None]))
        # Links come last and in turn, so that nothing is written through one.
        for name in files:
            if files[name].link is not None:
                fetch(name)

    def _write(self, file: StoredFile, path: Path) -> None:
        if file.link is not None:
            path.symlink_to(file.link)
        else:
            with path.open("xb") as target:
                target.writelines(self.chunks(file, 0))
            path.chmod(0o755 if file.executable else 0o644)
        if file.modified is not None:
            os.utime(path, (file.modified, file.modified), follow_symlinks=False)

    def chunks(self, file: StoredFile, start: int) -> Iterator[bytes]:
        for key, size in file.parts:
            if start < size:
                with self.backend.open(self.key(key), start) as stream:
                    part = Slice(stream, size - start)
                    while chunk := part.read(_CHUNK):
                        yield chunk
            start = max(0, start - size)

    def between(self, file: StoredFile, start: int, end: int) -> Iterator[bytes]:
        """Yields a range of a file, and asks the store for no more."""
        for key, size in file.parts:
            last = min(end, size)
            for at in range(max(start, 0), last, _LARGEST_RANGE):
                yield self.backend.read_range(self.key(key), at, min(at + _LARGEST_RANGE, last))
            start, end = start - size, end - size


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the lines in these bytes. A last one with no end is left out."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
