"""Keeps a bucket up to date with an attempt's files, sending only what changed."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from cloudrl.runner.metrics import is_metric_file
from cloudrl.store.layout import FILES, LOG
from cloudrl.store.manifest import FILES_AT_ONCE, RunFiles, StoredFile

_GROWING_SUFFIXES = (".csv", ".err", ".jsonl", ".log", ".out", ".tsv", LOG)
_EDGE = 4096


@dataclass(frozen=True)
class _Sent:
    file: StoredFile
    stamp: tuple[int, ...]
    edges: int | None = None  # of a growing file: tells appending from rewriting


class Mirror:
    """Names are `files/...` for outputs, and bare for the attempt's log and metrics."""

    def __init__(self, files: RunFiles, attempt: int, home: Path) -> None:
        self._files = files
        self._attempt = attempt
        self._home = home
        self._sent: dict[str, _Sent] = {}
        self._uploads = 0
        self._keys_used: set[str] = set()
        self._keys_stored: set[str] = set()
        self._inherited = False

    def restore(self) -> None:
        """Bring back the outputs of earlier attempts."""
        self._inherit()
        self._files.download({name: sent.file for name, sent in self._sent.items()}, self._home)
        for name, sent in list(self._sent.items()):
            path = self._path(name)
            grows = _only_grows(name) and sent.file.link is None
            edges = _edges(path, sent.file.size) if grows else None
            self._sent[name] = _Sent(sent.file, _stamp(path.lstat()), edges)

    def sync(self, names: Iterable[str], unfinished: Container[str] = ()) -> None:
        """Upload and commit. A file whose real path is in `unfinished` keeps its last version."""
        self._uploads += 1

        def send(name: str) -> tuple[str, _Sent | None]:
            try:
                return name, self._send(name, unfinished)
            except FileNotFoundError:  # replaced or deleted since the scan: the next sync tells
                return name, self._sent.get(name)

        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            self._commit({name: sent for name, sent in pool.map(send, names) if sent})

    def sync_records(self, names: Iterable[str]) -> None:
        """Upload the log of an attempt that never began, and leave the outputs as they were."""
        self._inherit()
        self._uploads += 1
        sent = {name: self._send(name, ()) for name in names}
        self._commit({**self._sent, **{name: entry for name, entry in sent.items() if entry}})

    def publish(self) -> None:
        """After the last sync: put each file whole under its own name, for any S3 tool to read."""

        def join(name: str) -> tuple[str, _Sent]:
            sent, key = self._sent[name], f"{self._attempt}/{name}"
            keys = [part_key for part_key, _ in sent.file.parts]
            if keys in ([], [key]):
                return name, sent
            backend, target = self._files.backend, self._files.key(key)
            if len(keys) == 1:
                backend.copy(self._files.key(keys[0]), target)
            else:
                backend.upload(target, self._path(name), 0, sent.file.size)
            return name, replace(sent, file=replace(sent.file, parts=[(key, sent.file.size)]))

        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            self._commit(dict(pool.map(join, self._sent)))
        self._delete_all_but(self._sent.values())

    def _inherit(self) -> None:
        if not self._inherited:
            outputs = self._files.outputs(self._attempt - 1)
            self._sent = {name: _Sent(file, stamp=()) for name, file in outputs.items()}
            self._inherited = True

    def _path(self, name: str) -> Path:
        is_output = name.startswith(FILES + "/")
        return self._home / name if is_output else self._home / str(self._attempt) / name

    def _send(self, name: str, unfinished: Container[str]) -> _Sent | None:
        path, before = self._path(name), self._sent.get(name)
        status = path.lstat()
        stamp, size = _stamp(status), status.st_size
        if before and before.stamp == stamp:
            return before
        if stat.S_ISLNK(status.st_mode):
            return _Sent(StoredFile(link=os.readlink(path)), stamp)

        executable = bool(status.st_mode & stat.S_IXUSR)
        if _only_grows(name):
            kept = before.file if before and _was_appended_to(before, path, size) else StoredFile()
            edges = _edges(path, size)
            parts = list(kept.parts)
            if size > kept.size or not parts:
                parts.append(self._upload(name, kept.size, size - kept.size))
            if _edges(path, size) != edges:
                return before
            return _Sent(StoredFile(parts, executable), stamp, edges)

        if os.path.realpath(path) in unfinished:
            return before
        part = self._upload(name, 0, size)
        if _stamp(path.lstat()) != stamp:  # written to meanwhile, so what we sent may be torn
            return before
        return _Sent(StoredFile([part], executable), stamp)

    def _upload(self, name: str, start: int, size: int) -> tuple[str, int]:
        # Most files are written once, so the first version goes straight to its final key.
        key = f"{self._attempt}/{name}"
        if start or key in self._keys_used:
            key = f"{self._attempt}/parts/{self._uploads}/{name}"
        self._keys_used.add(key)
        self._keys_stored.add(key)
        self._files.backend.upload(self._files.key(key), self._path(name), start, size)
        return key, size

    def _commit(self, sent: dict[str, _Sent]) -> None:
        if sent == self._sent:
            return
        self._files.commit(self._attempt, {name: entry.file for name, entry in sent.items()})
        before, self._sent = self._sent, sent
        # Someone may still be reading the upload before this one.
        self._delete_all_but([*before.values(), *sent.values()])

    def _delete_all_but(self, needed: Iterable[_Sent]) -> None:
        unused = self._keys_stored - {key for sent in needed for key, _ in sent.file.parts}
        self._files.backend.delete(self._files.key(key) for key in unused)
        self._keys_stored -= unused


def _only_grows(name: str) -> bool:
    return name.endswith(_GROWING_SUFFIXES) or is_metric_file(os.path.basename(name))


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _was_appended_to(before: _Sent, path: Path, size: int) -> bool:
    return size > before.file.size and _edges(path, before.file.size) == before.edges


def _edges(path: Path, size: int) -> int:
    """A checksum of the two ends of the file's first `size` bytes."""
    length = min(size, _EDGE)
    with path.open("rb") as stream:
        head = stream.read(length)
        stream.seek(size - length)
        return zlib.crc32(head + stream.read(length))
