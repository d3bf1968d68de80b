"""Builds the git repository that a run gets: the submitted commit, and nothing else.

It is like a shallow clone with no remote. Of the commit's files it has the content of only those
that the snapshot holds, so no key or ignored file travels in it, nor one that an edit has removed.
"""

import hashlib
import io
import logging
import os
import re
import struct
import tempfile
import zlib
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from cloudrl.core.store.copying import staged_mtime
from cloudrl.spec.snapshot.git import git_answer, git_commit, git_output
from cloudrl.spec.snapshot.sensitive import Screen

log = logging.getLogger(__name__)

_LARGEST_BLOB = 2**20  # a larger one is worth storing twice only if it has a diff to show
_ASSUME_UNCHANGED = 0x8000


class _Entry(NamedTuple):
    mode: str
    kind: str
    id: str
    name: str


def repository_files(root: Path, code: Container[str], screen: Screen) -> dict[str, bytes]:
    """Builds the files of a run's `.git`, or none outside git. `code` has the snapshot's names."""
    prefix = git_answer(root, "rev-parse", "--show-prefix")
    if prefix is None:
        return {}
    commit, branch = git_commit(root), git_answer(root, "symbolic-ref", "--quiet", "HEAD")
    if commit and _with_secrets(root, screen, {"message": commit}):
        log.warning("The last commit's message holds a secret, so runs get no git repository.")
        return {}
    algorithm = "sha256" if commit and len(commit) == 64 else "sha1"
    texts = {"HEAD": f"ref: {branch}\n" if branch else f"{commit}\n", "config": _config(algorithm)}
    files = {}
    if commit:
        listing = _lines(root, "for-each-ref", f"--points-at={commit}", "refs/tags")
        tags = {ref: id_ for id_, _, ref in (line.split(None, 2) for line in listing)}
        refs = tags | ({branch: commit} if branch else {})
        tree = git_answer(root, "rev-parse", "--verify", "--quiet", f"{commit}:{prefix}")
        entries = _entries(root, tree) if tree else []
        tree = tree or hashlib.new(algorithm, b"tree 0\0").hexdigest()
        if prefix:  # the run's folder is its top, so the commit must seem to begin there
            (top,) = _lines(root, "rev-parse", f"{commit}^{{tree}}")
            refs |= {f"refs/replace/{top}": tree} if top != tree else {}
        edited = _edited(root, prefix)
        replaced = (e for e in entries if e.kind == "blob" and e.name in code and e.name in edited)
        secret = _with_secrets(root, screen, {entry.name: entry.id for entry in replaced})
        held = {entry.name for entry in entries if entry.name in code} - secret
        index, blobs = _index(root, entries, held, edited, algorithm)
        trees = [entry.id for entry in entries if entry.kind == "tree"]
        files = {"index": index, **_pack(root, {commit, tree, *trees, *blobs, *refs.values()})}
        if not tags:
            described, objects = _description_as_tag(root, commit, algorithm)
            refs, files = refs | described, files | objects
        texts["shallow"] = f"{commit}\n"
        texts["packed-refs"] = "".join(f"{refs[ref]} {ref}\n" for ref in sorted(refs))
    return files | {name: os.fsencode(text) for name, text in texts.items()}


def _with_secrets(root: Path, screen: Screen, objects: dict[str, str]) -> set[str]:
    """Picks the names whose git objects must not be stored."""
    if not objects:
        return set()
    listing = "".join(f"{id_}\n" for id_ in objects.values()).encode()
    stream = io.BytesIO(git_output(root, "cat-file", "--batch=%(objectsize)", stdin=listing))
    contents = (stream.read(int(stream.readline().split()[0]) + 1)[:-1] for _ in objects)
    pairs = zip(objects, contents, strict=True)
    return {name for name, data in pairs if screen.by_content(name, iter([data]))}


def _config(algorithm: str) -> str:
    # Each run has its own copy of the files, of which only times and sizes can be foretold.
    core = "[core]\nbare = false\ncheckStat = minimal\ntrustctime = false\n"
    if algorithm == "sha1":
        return f"{core}repositoryformatversion = 0\n"
    return f"{core}repositoryformatversion = 1\n[extensions]\nobjectFormat = {algorithm}\n"


def _lines(root: Path, *arguments: str, end: str = "\n") -> list[str]:
    return os.fsdecode(git_output(root, *arguments)).split(end)[:-1]


def _description_as_tag(
    root: Path, commit: str, algorithm: str
) -> tuple[dict[str, str], dict[str, bytes]]:
    """Builds a tag like `v1-3-gabc1234` and its files, as `git describe` fails without history."""
    name = git_answer(root, "describe", commit)
    if name is None:  # plain `describe` sees only annotated tags
        name = git_answer(root, "describe", "--tags", commit)
        return {f"refs/tags/{name}": commit} if name else {}, {}
    body = os.fsencode(f"object {commit}\ntype commit\ntag {name}\ntagger cloudrl <> 0 +0000\n\n")
    data = b"tag %d\0%b" % (len(body), body)
    id_ = hashlib.new(algorithm, data).hexdigest()
    return {f"refs/tags/{name}": id_}, {f"objects/{id_[:2]}/{id_[2:]}": zlib.compress(data)}


def _entries(root: Path, tree: str) -> list[_Entry]:
    listing = _lines(root, "ls-tree", "-r", "-t", "-z", "--full-tree", tree, end="\0")
    return [_Entry._make(re.split("[ \t]", line, maxsplit=3)) for line in listing]


def _edited(root: Path, prefix: str) -> set[str]:
    options = ("--porcelain", "-z", "--untracked-files=no", "--no-renames", "--ignore-submodules")
    return {line[3 + len(prefix) :] for line in _lines(root, "status", *options, ".", end="\0")}


def _index(
    root: Path, entries: list[_Entry], code: Container[str], edited: set[str], algorithm: str
) -> tuple[bytes, list[str]]:
    """Writes the commit as an index (see gitformat-index), and lists the blobs a diff may need.

    git cannot write it, since it must hold the times that the files will have in a run.
    """
    records, blobs = [], []
    files = (entry for entry in entries if entry.kind != "tree")
    for entry in sorted(files, key=lambda entry: os.fsencode(entry.name)):
        name, is_edited = os.fsencode(entry.name), entry.name in edited
        path = root / entry.name
        size = path.lstat().st_size if os.path.lexists(path) else 0
        # The snapshot's links may be spelled otherwise, or replaced by their targets.
        is_small_file = size <= _LARGEST_BLOB and not os.path.islink(path)
        has_blob = entry.kind == "blob" and entry.name in code and (is_edited or is_small_file)
        if has_blob:
            blobs.append(entry.id)
        time, size = (0, 0) if is_edited else (staged_mtime(entry.name), size % 2**32)
        flags = min(len(name), 0xFFF) | (0 if has_blob else _ASSUME_UNCHANGED)
        record = struct.pack(">8xI12xI8xI", time, int(entry.mode, 8), size) + bytes.fromhex(
            entry.id
        )
        record += struct.pack(">H", flags) + name
        records.append(record + bytes(8 - len(record) % 8))
    data = struct.pack(">4sII", b"DIRC", 2, len(records)) + b"".join(records)
    return data + hashlib.new(algorithm, data).digest(), blobs


def _pack(root: Path, ids: set[str]) -> dict[str, bytes]:
    listing = "".join(f"{id_}\n" for id_ in sorted(ids)).encode()
    pack = git_output(root, "pack-objects", "--stdout", "--quiet", "--window=0", stdin=listing)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "objects.pack")
        path.write_bytes(pack)
        (checksum,) = _lines(root, "index-pack", str(path))
        stem = f"objects/pack/pack-{checksum}"
        return {f"{stem}.pack": pack, f"{stem}.idx": path.with_suffix(".idx").read_bytes()}
