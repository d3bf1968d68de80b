"""Masks secrets in the text files that a run writes, and swaps them back for its next attempt.

A mask has its secret's length, so no offset moves. A binary file is never changed, and nor is one
whose checksum a file beside it records.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from cloudrl.core.secrets.redaction import CONTEXT, Redactor

_CHUNK = 2**20
_HEAD = 2**13
_FOLDERS_ABOVE = 3  # in which a list of checksums is looked for
_MOST_NEIGHBOURS = 1000


class MaskedReader:
    """Reads an open file from its current position, and masks the secrets in it."""

    def __init__(self, stream: IO[bytes], secrets: Redactor) -> None:
        self._stream = stream
        self._secrets = secrets
        self._may_change: bool | None = None

    def read(self, size: int = -1) -> bytes:
        start = self._stream.tell()
        data = bytearray(self._stream.read(size))
        for at, mask in _edits(self._stream.fileno(), start, start + len(data), self._secrets):
            if self._may_change is None:
                self._may_change = not _has_checksum(Path(self._stream.name))
            if self._may_change:
                first, end = max(at, start), min(at + len(mask), start + len(data))
                data[first - start : end - start] = mask[first - at : end - at]
        return bytes(data)


def splits_a_secret(stream: IO[bytes], offset: int, secrets: Redactor) -> bool:
    """Tells whether an upload that ended at `offset` cut a secret in two, leaving it unmasked."""
    return any(at < offset for at, _ in _edits(stream.fileno(), offset, offset + 1, secrets))


def mask_file(path: Path, secrets: Redactor, undo: bool = False) -> bool:
    """Masks the secrets in a text file in place, or undoes that. Returns whether it changed."""
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode):
        return False
    with path.open("rb") as stream:
        edits = list(_edits(stream.fileno(), 0, status.st_size, secrets, undo))
    if not edits or (not undo and _has_checksum(path)):
        return False
    if status.st_nlink > 1:  # its other name may be the user's own file
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            os.replace(shutil.copy(path, folder), path)
    path.chmod(status.st_mode | stat.S_IWUSR)
    with path.open("r+b") as stream:
        for at, text in edits:
            os.pwrite(stream.fileno(), text, at)
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # scripts reload their latest file
    return True


def _edits(
    file: int, start: int, end: int, secrets: Redactor, undo: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and replacement of each secret that overlaps a range of the file."""
    if b"\0" in os.pread(file, _HEAD, 0):
        return
    margin = secrets.longest + CONTEXT
    for first in range(start, end, _CHUNK):
        last, offset = min(first + _CHUNK, end), max(0, first - margin)
        window = os.pread(file, last + margin - offset, offset)
        for at, form in secrets.find(window, masked=undo):
            is_text = b"\0" not in window[max(0, at - _HEAD) : at + _HEAD]
            if is_text and first - len(form.text) < offset + at < last:
                yield offset + at, form.text if undo else form.mask


def _has_checksum(path: Path) -> bool:
    """Tells whether a small file nearby holds this file's checksum, which masking would break."""
    digests, crc = [hashlib.new(name) for name in ("md5", "sha1", "sha256", "sha512")], 0
    with path.open("rb") as stream:
        while chunk := stream.read(_CHUNK):
            crc = zlib.crc32(chunk, crc)
            for digest in digests:
                digest.update(chunk)
    sums = [b"%08x" % crc, b"%d" % crc, *(digest.hexdigest().encode() for digest in digests)]
    return any(each in text for text in _neighbours(path) for each in sums)


def _neighbours(path: Path) -> Iterator[bytes]:
    """Reads the small files beside and above a file."""
    for folder in list(path.absolute().parents)[:_FOLDERS_ABOVE]:
        for name in os.listdir(folder)[:_MOST_NEIGHBOURS]:
            try:
                if (folder / name).is_file() and (folder / name).stat().st_size <= _CHUNK:
                    yield (folder / name).read_bytes().lower()
            except (FileNotFoundError, PermissionError):  # the script is at work meanwhile
                continue
