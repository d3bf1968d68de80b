"""A run's folder: code and inputs go in, and whatever the command makes or changes is output."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cloudrl.errors import CloudrlError
from cloudrl.store import archives
from cloudrl.store.backend import Backend
from cloudrl.store.layout import FILES
from cloudrl.store.paths import inside, remove, scratch_folder
from cloudrl.store.records import Settings
from cloudrl.store.root import open_backend

OUTPUT = "cloudrl-output"
_SMALL = 2**20
CACHES = frozenset({"__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"})


def _laid_at(name: str) -> int:
    """A time in 2001 for each file of code, so that a write shows, and so does a copy over it."""
    return 10**9 + 2 * (zlib.crc32(os.fsencode(name)) % 2**22)


def _copy_files(source: str, names: list[str], target: str) -> None:
    """In as few system calls as may be: it is most of what a short run costs."""
    os.makedirs(target)
    for folder in {name.rpartition("/")[0] for name in names} - {""}:
        os.makedirs(f"{target}/{folder}", exist_ok=True)
    for name in names:
        origin, path, times = f"{source}/{name}", f"{target}/{name}", (_laid_at(name),) * 2
        status = os.lstat(origin)
        if status.st_size > _SMALL or not stat.S_ISREG(status.st_mode):
            shutil.copy(origin, path, follow_symlinks=False)
            os.utime(path, times, follow_symlinks=False)
            continue
        reading = os.open(origin, os.O_RDONLY)
        data = os.read(reading, status.st_size)
        os.close(reading)
        writing = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777)
        try:
            while data:
                data = data[os.write(writing, data) :]
            os.utime(writing, times)
        finally:
            os.close(writing)


def is_cache(folder: str) -> bool:
    """Caches and virtual environments are neither code nor output."""
    return os.path.basename(folder) in CACHES or any(
        os.path.exists(os.path.join(folder, marker))
        for marker in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
    )


class CodeCache:
    """Unpacks a snapshot once, for all the runs that one runner serves."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._folder = tempfile.TemporaryDirectory(prefix="code-", dir=scratch_folder())
        self._names: dict[str, list[str]] = {}

    def get(self, archive: str) -> tuple[Path, list[str]]:
        folder = Path(self._folder.name, archive)
        if archive not in self._names:
            remove(folder)
            self._names[archive] = archives.unpack(self._backend, archive, folder)
        return folder, self._names[archive]

    def close(self) -> None:
        self._folder.cleanup()


class Workspace:
    def __init__(self, home: Path) -> None:
        self.folder = home / FILES
        self.output = self.folder / OUTPUT
        # Says what was laid, so that the next attempt can clear up after a killed runner.
        self._receipt = home / "laid.json"
        self._draft = home / "laying"
        self.code: set[str] = set()
        self._inputs: list[str] = []
        self._borrowed: set[str] = set()

    def lay(
        self,
        backend: Backend,
        cache: CodeCache,
        settings: Settings,
        checkpoint: Sequence[list[str]] = (),
    ) -> list[str]:
        """Add code and inputs to earlier attempts' outputs. Returns the code that those hide.

        A checkpoint is laid like code, so that a script may save its next one over it.
        """
        code, inputs = settings.code, settings.inputs
        self.adopt_leftovers()
        self.clear()
        source, names = cache.get(code) if code else (Path(), [])
        is_new = not (checkpoint or self.folder.exists())
        if is_new:  # as a whole, which is far quicker than file by file
            remove(self._draft)
            _copy_files(str(source), names, str(self._draft))
        with contextlib.ExitStack() as stack:
            staged = Path()
            restored: list[str] = []
            if checkpoint:
                staged = Path(
                    stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder()))
                )
                for path, origin in checkpoint:
                    restored += _fetch(backend, path, origin, staged)
            self.code, self._inputs = {*names, *restored}, list(inputs)
            self._receipt.parent.mkdir(parents=True, exist_ok=True)
            self._receipt.write_text(json.dumps({"code": list(self.code), "inputs": self._inputs}))
            if is_new:
                os.rename(self._draft, self.folder)
            self.output.mkdir(parents=True, exist_ok=True)
            for name in restored:
                self._lay_file(staged, name)
        hidden = {name for name in names if not (is_new or self._lay_file(source, name))}
        for name, origin in inputs.items():
            _fetch(backend, name, origin, self.folder)
        return sorted(hidden - set(restored))

    def borrow(self, folder: Path) -> None:
        """Count a folder that lies elsewhere as output, and move its restored files there."""
        folder.mkdir(exist_ok=True)
        link = self.folder / folder.name
        if link.exists():
            shutil.copytree(link, folder, symlinks=True, dirs_exist_ok=True)
            remove(link)
        link.symlink_to(folder)
        self._borrowed.add(folder.name)

    def adopt_leftovers(self) -> None:
        """Learn what another runner laid here."""
        # A receipt is written before anything is laid, so a cut-off one has nothing to tell.
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            laid = json.loads(self._receipt.read_text())
            self.code, self._inputs = set(laid["code"]), laid["inputs"]

    def outputs(self, wanted: Callable[[str], bool] = bool) -> Iterator[str]:
        """Their names, relative to the folder. `wanted` picks by the last part of the name."""
        return (name for name, is_output in self._walk("", wanted) if is_output)

    def clear(self) -> None:
        """Remove all but the outputs."""
        if not self._receipt.exists():
            return
        for name in [name for name, is_output in self._walk("", bool) if not is_output]:
            try:
                os.unlink(f"{self.folder}/{name}")
            except OSError:  # a folder, as a rule
                remove(self.folder / name)
        made = {OUTPUT}
        for name in (*self.code, *self._inputs):
            while (name := name.rpartition("/")[0]) and name not in made:
                made.add(name)
        for name in sorted(made, reverse=True):  # children before their parents
            with contextlib.suppress(OSError):  # it holds outputs, or the command removed it
                os.rmdir(self.folder / name)
        self._receipt.unlink()

    def _lay_file(self, source: Path, name: str) -> bool:
        target = os.path.join(self.folder, name)
        if os.path.lexists(target):
            return False
        remove(self._draft)
        shutil.copy(os.path.join(source, name), self._draft, follow_symlinks=False)
        os.utime(self._draft, (_laid_at(name),) * 2, follow_symlinks=False)
        try:
            os.rename(self._draft, target)  # half a file would pass for an output
        except FileNotFoundError:
            os.makedirs(os.path.dirname(target))
            os.rename(self._draft, target)
        return True

    def _walk(self, prefix: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
        """Each file, link, input or cache, and whether it is an output."""
        try:
            entries = list(os.scandir(os.path.join(self.folder, prefix)))
        except (FileNotFoundError, NotADirectoryError):  # the command is at work meanwhile
            return
        for entry in entries:
            name = prefix + entry.name
            if name in self._inputs:
                yield name, False
            elif entry.is_dir(follow_symlinks=name in self._borrowed):
                if is_cache(entry.path):
                    yield name, False
                else:
                    yield from self._walk(name + "/", wanted)
            elif wanted(entry.name):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    untouched = name in self.code and status.st_mtime == _laid_at(name)
                    storable = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
                    yield name, storable and not untouched


def list_input(url: str) -> tuple[Backend, dict[str, str]]:
    """The keys of an s3:// input, each with its path below the input ("" for a lone object)."""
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


def _fetch(backend: Backend, name: str, origin: str, folder: Path) -> list[str]:
    if origin.startswith("s3://"):
        return download(name, origin, folder)
    return archives.unpack(backend, origin, folder)
