"""Locates and unpacks archives. Code and local inputs are stored once each, as a tar file."""

from __future__ import annotations

import shutil
import tarfile
from pathlib import Path

from cloudrl.core.store.backend import Backend
from cloudrl.core.store.paths import inside
from cloudrl.core.store.root import Damaged

OBJECTS = "_objects"


def object_key(name: str) -> str:
    return f"{OBJECTS}/{name}"


def tar_key(archive: str) -> str:
    return object_key(f"{archive}.tar")


def index_key(archive: str) -> str:
    return object_key(f"{archive}.json")


def unpack(backend: Backend, archive: str, folder: Path) -> list[str]:
    """Streams an archive into a folder, and returns the names in it."""
    names = []
    try:
        stream = backend.open(tar_key(archive))
        with stream, tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as tar:
            for member in tar:
                _extract(tar, member, inside(folder, member.name))
                names.append(member.name)
    except tarfile.TarError as error:
        raise Damaged(
            f"{backend.url(tar_key(archive))} is damaged ({error}). "
            "Delete it and the .json beside it, then submit again."
        ) from error
    return names


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if member.issym():
        path.symlink_to(member.linkname)
        return
    content = tar.extractfile(member)
    if content is None:
        raise tarfile.TarError(f"{member.name} is neither a file nor a link")
    with path.open("xb") as target:  # "x" never writes through a link
        shutil.copyfileobj(content, target)
    path.chmod(member.mode & 0o777)
