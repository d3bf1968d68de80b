"""A set of files, named by its content."""

import hashlib
import heapq
import json
import os
import tarfile
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from cloudrl.errors import Refused
from cloudrl.snapshot.select import IGNORE_FILE, input_files, link_within, project_files
from cloudrl.store import archives
from cloudrl.store.root import Store

MOST_CODE_BYTES = 2**30
MOST_CODE_FILES = 100_000

_LINK = "link:"
_EXECUTABLE = "executable:"


@dataclass(frozen=True)
class Archive:
    index: dict[str, str]  # name -> its SHA-256 ("executable:" first, if it is) or "link:TARGET"
    sources: dict[str, Path]

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.index, sort_keys=True).encode()).hexdigest()[:32]

    def save(self, store: Store) -> None:
        """The index is written last, and stands for both."""
        if store.backend.exists(archives.index_key(self.id)):
            return
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as tar:
                for name in sorted(self.index):
                    self._add(tar, name)
            size = file.tell()
            file.seek(0)
            store.backend.upload(archives.tar_key(self.id), file, size)
        store.write(archives.index_key(self.id), self.index)

    def _add(self, tar: tarfile.TarFile, name: str) -> None:
        entry, member = self.index[name], tarfile.TarInfo(name)
        if entry.startswith(_LINK):
            member.type, member.linkname = tarfile.SYMTYPE, entry.removeprefix(_LINK)
            tar.addfile(member)
            return
        member.mode = 0o755 if entry.startswith(_EXECUTABLE) else 0o644
        with self.sources[name].open("rb") as stream:
            member.size = os.fstat(stream.fileno()).st_size
            reader = _Hashing(stream)
            tar.addfile(member, reader)
        if not entry.endswith(reader.digest.hexdigest()):
            raise Refused(
                f"{self.sources[name]} changed while it was being stored. "
                f"Submit again, or name it in {IGNORE_FILE} if the runs do not need it."
            )


def snapshot_code(root: Path, leave_out: Iterable[str] = ()) -> Archive:
    sizes: dict[str, int] = {}
    links: dict[str, str] = {}
    for name in project_files(root, leave_out):
        target = link_within(root, name)
        if target is None:
            sizes[name] = (root / name).stat().st_size
        else:
            links[name] = _LINK + target
        if len(sizes) > MOST_CODE_FILES:
            raise _too_large(root, f"{MOST_CODE_FILES:,} files", sizes)
    if sum(sizes.values()) > MOST_CODE_BYTES:
        raise _too_large(root, f"{MOST_CODE_BYTES // 2**20:,} MiB", sizes)
    return index_files({name: root / name for name in sizes}, links)


def snapshot_input(name: str, path: Path) -> Archive:
    """Its files are named as they will appear in a run's folder."""
    if path.is_file():
        return index_files({name: path}, {})
    sources = {f"{name}/{below}": path / below for below in input_files(path)}
    if not sources:
        raise Refused(f"The input '{name}' has no files at {path}. Check the path.")
    return index_files(sources, {})


def stored_index(store: Store, archive: str) -> dict[str, str]:
    return store.read(archives.index_key(archive), dict) or {}


def index_files(sources: dict[str, Path], links: dict[str, str]) -> Archive:
    index = dict(links)
    for name, path in sources.items():
        try:
            with path.open("rb") as stream:
                reader = _Hashing(stream)
                while reader.read(2**20):
                    pass
        except OSError as error:
            raise Refused(
                f"Cannot read {path}: {error.strerror}. Fix that, or name it in {IGNORE_FILE}."
            ) from error
        index[name] = _EXECUTABLE * bool(path.stat().st_mode & 0o100) + reader.digest.hexdigest()
    return Archive(index, sources)


def _too_large(root: Path, limit: str, sizes: dict[str, int]) -> Refused:
    largest = heapq.nlargest(3, sizes, key=sizes.__getitem__)
    listed = ", ".join(f"{name} ({sizes[name] / 2**20:,.0f} MiB)" for name in largest)
    return Refused(
        f"The code in {root} is over the limit of {limit}. Its largest files: {listed}. "
        f"Name what runs do not need in {IGNORE_FILE}, and give data as `inputs`."
    )


class _Hashing:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.digest = hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self.digest.update(data)
        return data
