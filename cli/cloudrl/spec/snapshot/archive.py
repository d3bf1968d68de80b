"""Indexes code or an input by its content, and stores it as a tar file."""

import hashlib
import heapq
import io
import json
import os
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

from cloudrl.core.errors import Refused
from cloudrl.core.store import archives
from cloudrl.core.store.root import Store
from cloudrl.spec.snapshot.git import tracked_files
from cloudrl.spec.snapshot.index import EXECUTABLE, FORMAT, LINK, SAVED, WIDER, Index, content_mark
from cloudrl.spec.snapshot.repository import repository_files
from cloudrl.spec.snapshot.rules import IGNORE_FILE, IgnoreRules
from cloudrl.spec.snapshot.select import Selection, input_files, link_within
from cloudrl.spec.snapshot.sensitive import CHUNK, Screen, is_named_like_a_key

MOST_CODE_BYTES = 2**30
MOST_CODE_FILES = 100_000
_LARGEST_SOURCE = 2**19


@dataclass(frozen=True)
class Archive:
    """A set of files, whose id is the hash of their names and contents."""

    index: Index
    sources: Mapping[str, Path | bytes]
    # These go with the files, but are no part of their id.
    folders: list[str] = field(default_factory=list)  # the empty ones
    repository: "Archive | None" = None
    withheld: dict[str, str] = field(default_factory=dict)  # why each was left out as a secret

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.index, sort_keys=True).encode()).hexdigest()[:32]

    def text(self, name: str) -> str:
        """Reads a file that may be source code. Any other, or one that it lacks, is empty."""
        source = self.sources.get(name)
        if not isinstance(source, Path) or source.stat().st_size > _LARGEST_SOURCE:
            return ""
        data = source.read_bytes()
        return "" if b"\0" in data else data.decode(errors="replace")

    def save(self, store: Store) -> None:
        if not store.backend.exists(archives.tar_key(self.id)):
            with tempfile.TemporaryFile() as file:
                with tarfile.TarFile(fileobj=file, mode="w", copybufsize=2**18) as tar:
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


def snapshot_code(
    root: Path, leave_out: Iterable[str] = (), screen: Screen | None = None
) -> Archive:
    """Indexes a project's code. It refuses too much of it, and withholds files with secrets."""
    selection, screen = Selection(IgnoreRules(root, leave_out)), screen or Screen(root)
    sizes: dict[str, int] = {}
    links: dict[str, str] = {}
    marks: dict[str, str] = {}
    listed = ((name, "") for name in selection.files())
    for name, mark in chain(listed, ((name, WIDER) for name in selection.reincluded())):
        marks.setdefault(name, mark)
        target = link_within(root, name)
        if target is None:
            sizes[name] = (root / name).stat().st_size
        elif not is_named_like_a_key(name):
            links[name] = LINK + target
        if len(sizes) > MOST_CODE_FILES:
            raise _too_large(root, f"{MOST_CODE_FILES:,} files", sizes)
    if sum(sizes.values()) > MOST_CODE_BYTES:
        raise _too_large(root, f"{MOST_CODE_BYTES // 2**20:,} MiB", sizes)
    files = index_files({name: root / name for name in sizes}, links, screen)
    marks |= {name: found for name in files.sources if (found := content_mark(root / name))}
    index = {name: marks[name] + entry for name, entry in files.index.items()}
    git = repository_files(root, index, screen)
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in git.items()}
    repository = Archive(digests, git) if git else None
    return Archive(index, files.sources, selection.empty_folders(index), repository, files.withheld)


def snapshot_input(name: str, path: Path, screen: Screen | None = None) -> Archive:
    """Indexes an input, with its files named as they will appear in a run's folder.

    A checkpoint has no `screen`, since it is of use only if it is whole.
    """
    if path.is_file():
        return index_files({name: path}, {}, screen)
    files, folders = input_files(path)
    if not files:
        raise Refused(f"The input '{name}' has no files at {path}. Check the path.")
    archive = index_files({f"{name}/{below}": path / below for below in files}, {}, screen)
    archive = _without_their_history(archive, name, path)
    return replace(archive, folders=sorted(f"{name}/{below}" for below in folders))


def _without_their_history(archive: Archive, name: str, path: Path) -> Archive:
    """Leaves out each repository in an input that tracks a withheld file, and so holds it too."""
    ending = "/.git/HEAD"
    for top in [each.removesuffix(ending) for each in archive.index if each.endswith(ending)]:
        tracked = tracked_files(path / os.path.relpath(top, name)) if archive.withheld else []
        if any(f"{top}/{each}" in archive.withheld for each in tracked):
            kept = [each for each in archive.index if not each.startswith(f"{top}/.git/")]
            archive = Archive(
                {each: archive.index[each] for each in kept},
                {each: archive.sources[each] for each in kept},
                withheld=archive.withheld | {f"{top}/.git": "has such a file in its history"},
            )
    return archive


def stored_index(store: Store, archive: str) -> Index:
    """Reads an archive's index from the store. It is empty if the archive is gone."""
    return store.read(archives.index_key(archive), dict) or {}


def index_files(
    sources: dict[str, Path], links: dict[str, str], screen: Screen | None = None
) -> Archive:
    index, withheld = dict(links), {}
    for name, path in sources.items():
        try:
            if not (reason := screen and screen.by_name(name, path)):
                with path.open("rb") as stream:  # one reading serves the screen and the hash
                    chunks = _chunks(stream, (digest := hashlib.sha256()).update)
                    reason = screen and screen.by_content(name, chunks)
                    for _ in chunks:
                        pass
        except OSError as error:
            raise Refused(
                f"Cannot read {path}: {error.strerror}. Fix that, or name it in {IGNORE_FILE}."
            ) from error
        if reason:
            withheld[name] = reason
            continue
        kind = EXECUTABLE if path.stat().st_mode & 0o100 else ""
        index[name] = kind + digest.hexdigest()
    kept = {name: path for name, path in sources.items() if name not in withheld}
    return Archive(index, kept, withheld=withheld)


def _chunks(stream: IO[bytes], hash_: Callable[[bytes], None]) -> Iterator[bytes]:
    """Reads a file. A large one is hashed on another core while the caller looks at it."""
    hash_(data := stream.read(CHUNK))
    yield data
    if len(data) == CHUNK:
        with ThreadPoolExecutor(1) as pool:
            hashing = pool.submit(hash_, b"")
            while data := stream.read(CHUNK):
                yield data
                hashing.result()
                hashing = pool.submit(hash_, data)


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
