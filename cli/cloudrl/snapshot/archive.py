"""A set of files, named by its content."""

import hashlib
import heapq
import io
import json
import os
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

from cloudrl.errors import Refused
from cloudrl.snapshot.index import EXECUTABLE, FORMAT, LINK, SAVED, WIDER, Index
from cloudrl.snapshot.repository import repository_files
from cloudrl.snapshot.rules import IGNORE_FILE, IgnoreRules
from cloudrl.snapshot.saved_output import content_mark
from cloudrl.snapshot.select import Selection, input_files, link_within
from cloudrl.store import archives
from cloudrl.store.root import Store

MOST_CODE_BYTES = 2**30
MOST_CODE_FILES = 100_000


@dataclass(frozen=True)
class Archive:
    index: Index
    sources: Mapping[str, Path | bytes]
    # These go with the files, but are no part of their id.
    folders: list[str] = field(default_factory=list)  # the empty ones
    repository: "Archive | None" = None

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.index, sort_keys=True).encode()).hexdigest()[:32]

    def save(self, store: Store) -> None:
        if not store.backend.exists(archives.tar_key(self.id)):
            with tempfile.TemporaryFile() as file:
                with tarfile.open(fileobj=file, mode="w") as tar:
                    for name in sorted(self.index):
                        self._add(tar, name)
                size = file.tell()
                file.seek(0)
                store.backend.upload(archives.tar_key(self.id), file, size)
        store.write(archives.index_key(self.id), self.index | FORMAT)  # anew, so `gc` spares it
        if self.repository:
            self.repository.save(store)

    def _add(self, tar: tarfile.TarFile, name: str) -> None:
        entry = self.index[name].removeprefix(SAVED).removeprefix(WIDER)
        member = tarfile.TarInfo(name)
        if entry.startswith(LINK):
            member.type, member.linkname = tarfile.SYMTYPE, entry.removeprefix(LINK)
            tar.addfile(member)
            return
        member.mode = 0o755 if entry.startswith(EXECUTABLE) else 0o644
        source = self.sources[name]
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
            member.size = stream.seek(0, os.SEEK_END)
            stream.seek(0)
            reader = _Hashing(stream)
            tar.addfile(member, reader)
        if not entry.endswith(reader.digest.hexdigest()):
            raise Refused(
                f"{source!s} changed while it was being stored. "
                f"Submit again, or name it in {IGNORE_FILE} if the runs do not need it."
            )


def snapshot_code(root: Path, leave_out: Iterable[str] = ()) -> Archive:
    selection = Selection(IgnoreRules(root, leave_out))
    sizes: dict[str, int] = {}
    links: dict[str, str] = {}
    marks: dict[str, str] = {}
    listed = ((name, "") for name in selection.files())
    for name, mark in chain(listed, ((name, WIDER) for name in selection.reincluded())):
        marks.setdefault(name, mark)
        target = link_within(root, name)
        if target is None:
            sizes[name] = (root / name).stat().st_size
        else:
            links[name] = LINK + target
        if len(sizes) > MOST_CODE_FILES:
            raise _too_large(root, f"{MOST_CODE_FILES:,} files", sizes)
    if sum(sizes.values()) > MOST_CODE_BYTES:
        raise _too_large(root, f"{MOST_CODE_BYTES // 2**20:,} MiB", sizes)
    files = index_files({name: root / name for name in sizes}, links)
    marks |= {name: found for name in sizes if (found := content_mark(root / name))}
    index = {name: marks[name] + entry for name, entry in files.index.items()}
    git = repository_files(root, index)
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in git.items()}
    repository = Archive(digests, git) if git else None
    return Archive(index, files.sources, selection.empty_folders(index), repository)


def snapshot_input(name: str, path: Path) -> Archive:
    """Index an input, with its files named as they will appear in a run's folder."""
    if path.is_file():
        return index_files({name: path}, {})
    files, folders = input_files(path)
    if not files:
        raise Refused(f"The input '{name}' has no files at {path}. Check the path.")
    archive = index_files({f"{name}/{below}": path / below for below in files}, {})
    return replace(archive, folders=sorted(f"{name}/{below}" for below in folders))


def stored_index(store: Store, archive: str) -> Index:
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
        kind = EXECUTABLE if path.stat().st_mode & 0o100 else ""
        index[name] = kind + reader.digest.hexdigest()
    return Archive(index, sources)


def _too_large(root: Path, limit: str, sizes: dict[str, int]) -> Refused:
    largest = heapq.nlargest(3, sizes, key=sizes.__getitem__)
    listed = ", ".join(f"{name} ({sizes[name] / 2**20:,.0f} MiB)" for name in largest)
    return Refused(
        f"The code in {root} is over the limit of {limit}. Its largest files: {listed}. "
        f"Name what runs do not need in {IGNORE_FILE}, and give data as `inputs` or `mounts`."
    )


class _Hashing:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.digest = hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self.digest.update(data)
        return data
