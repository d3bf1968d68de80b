"""Fetches a run's inputs and checkpoints."""

from __future__ import annotations

import shutil
from pathlib import Path

from cloudrl.errors import CloudrlError
from cloudrl.store.backend import Backend
from cloudrl.store.paths import inside
from cloudrl.store.root import open_backend


def list_input(url: str) -> tuple[Backend, dict[str, str]]:
    """Maps an s3:// input's keys to their paths below it, which is empty for a lone object."""
    bucket, _, key = url[len("s3://") :].rstrip("/").partition("/")
    backend = open_backend(f"s3://{bucket}")
    if key and backend.exists(key):
        return backend, {key: ""}
    names = [name for name in backend.keys(key) if name and not name.endswith("/")]
    if not names:
        raise CloudrlError(f"There is nothing at {url}. Check the input's URL.")
    return backend, {f"{key}/{name}".lstrip("/"): f"/{name}" for name in names}


def download(name: str, url: str, folder: Path) -> list[str]:
    backend, keys = list_input(url)
    for key, below in keys.items():
        with backend.open(key) as stream, inside(folder, name + below).open("xb") as target:
            shutil.copyfileobj(stream, target)
    return [name + below for below in keys.values()]
