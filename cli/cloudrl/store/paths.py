"""Careful handling of files on this machine."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from pathlib import Path

from cloudrl.errors import CloudrlError


def inside(folder: Path, name: str) -> Path:
    """Where a stored name goes in a folder, with its parents made. It cannot lead outside."""
    path = folder / name
    top = os.path.realpath(folder)
    parent = os.path.realpath(path.parent)
    if ".." in name.split("/") or os.path.commonpath([top, parent]) != top:
        raise CloudrlError(f"The stored name '{name}' leads out of {folder}; it was not written.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def remove(path: Path) -> None:
    """Delete a file, link or tree if it is there, read-only folders included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for child in path.iterdir():
            remove(child)
        path.rmdir()


def scratch_folder() -> Path:
    """This user's private folder for working files. Its path is the same on every call."""
    folder = Path(tempfile.gettempdir()).resolve() / f"cloudrl-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise CloudrlError(f"{folder} belongs to another user. Set TMPDIR to a folder of yours.")
    return folder
