"""A run's folder: code and inputs go in, and whatever the command makes or changes is output."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from cloudrl.errors import CloudrlError
from cloudrl.model.records import Settings
from cloudrl.store.archives import unpack
from cloudrl.store.backend import Backend
from cloudrl.store.copying import CodeCache, copy_files, copy_repository, staged_mtime
from cloudrl.store.inputs import Fetcher, download
from cloudrl.store.layout import FILES
from cloudrl.store.named_output import NamedOutput
from cloudrl.store.paths import remove

OUTPUT = "cloudrl-output"
CACHES = frozenset({"__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_GIT = ".git"


def is_cache(folder: str) -> bool:
    """Recognises caches and virtual environments, which are neither code nor output."""
    return os.path.basename(folder) in CACHES or any(
        os.access(f"{folder}/{marker}", os.F_OK)
        for marker in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
    )


def parent_folders(names: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


class Workspace:
    def __init__(self, home: Path) -> None:
        self.folder = home / FILES
        self.output = self.folder / OUTPUT
        # Says what was staged, so that the next attempt can clear up after a killed runner.
        self._receipt = home / "laid.json"
        self._draft = home / "laying"  # half a file in the folder would pass for an output
        self.code: set[str] = set()  # every file that was staged, those of inputs too
        self._folders: list[str] = []  # those that were staged empty
        self._inputs: set[str] = set()  # with the folders above them
        self._opaque: list[str] = []  # nothing in these is an output
        self._linked: set[str] = set()
        self._is_staged = False  # once it is cleared, all that is left is output
        self._named: NamedOutput | None = None

    @property
    def given_output(self) -> Path:
        """The output folder as `{output}` names it."""
        return self._named.path if self._named else self.output

    def stage(
        self,
        backend: Backend,
        cache: CodeCache,
        settings: Settings,
        checkpoint: Sequence[list[str]] = (),
        fetch_input: Fetcher = download,
        output_name: str | None = None,
    ) -> list[str]:
        """Adds code and inputs to earlier attempts' outputs. Returns the files that those hide.

        Inputs and a checkpoint are staged like code, so that a script may save over them.
        """
        self.adopt_leftovers()
        self.clear()
        remove(self._draft)
        self._draft.mkdir(parents=True)
        try:
            names = self._draft_code(cache, settings)
            names += self._draft_fetched(backend, settings.inputs.items(), fetch_input)
            restored = self._draft_fetched(backend, checkpoint, download)
            names += self._draft_mounts(settings.mounts)  # last: nothing is written through one
            self.code, self._folders = {*names, *restored}, settings.folders
            self._inputs = {*settings.inputs, *parent_folders(settings.inputs)}
            self._name_output(output_name)
            self._write_receipt()
            hidden = self._move_draft_in()
        finally:
            remove(self._draft)
        if self._named:
            self._named.begin()
        for name in (OUTPUT, *self._folders):
            with contextlib.suppress(FileExistsError, NotADirectoryError):  # an output is there
                os.makedirs(self.folder / name)
        return sorted(hidden - set(restored))

    def link_outputs(self, folder: Path) -> None:
        """Counts a folder that lies elsewhere as output, and moves its restored files there."""
        folder.mkdir(exist_ok=True)
        link = self.folder / folder.name
        if link.exists():
            shutil.copytree(link, folder, symlinks=True, dirs_exist_ok=True)
            remove(link)
        link.symlink_to(folder)
        self._linked.add(folder.name)

    def adopt_leftovers(self) -> None:
        """Learns what another runner staged here."""
        # A receipt is written before anything is staged, so a cut-off one has nothing to tell.
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            receipt = json.loads(self._receipt.read_text())
            self.code, self._folders = set(receipt["code"]), receipt.get("folders", [])
            self._is_staged = True
            self._name_output(receipt.get("output_name"))
            if "opaque" in receipt:
                self._inputs, self._opaque = set(receipt["inputs"]), receipt["opaque"]
            else:  # that runner did not list the inputs' files
                self._opaque = receipt["inputs"]

    def outputs(self, wanted: Callable[[str], bool] = bool) -> Iterator[str]:
        """Yields their names, relative to the folder, if they are `wanted`."""
        return (name for name, is_output in self._walk("", wanted) if is_output)

    def glob(self, pattern: str) -> set[str]:
        """Finds the files and folders that match, by the names that they are stored under."""
        return {self.as_stored(os.path.relpath(p, self.folder)) for p in self.folder.glob(pattern)}

    def as_stored(self, name: str) -> str:
        return self._named.as_stored(name) if self._named else name

    def mend_links(self) -> None:
        """Makes the command's links lead to the output folder's stored name."""
        if self._named:
            self._named.mend_links(self.folder / name for name in self.outputs())

    def restore_output_name(self) -> None:
        if self._named:
            self.mend_links()
            self._named.end()

    def clear(self) -> None:
        """Removes all but the outputs."""
        if not self._receipt.exists():
            return
        self.restore_output_name()
        for name in [name for name, is_output in self._walk("", bool) if not is_output]:
            try:
                os.unlink(f"{self.folder}/{name}")
            except OSError:  # a folder, as a rule
                remove(self.folder / name)
        made = {OUTPUT, *self._folders}
        made |= parent_folders([*self.code, *self._folders, *self._opaque])
        for name in sorted(made, reverse=True):  # children before their parents
            with contextlib.suppress(OSError):  # it holds outputs, or the command removed it
                os.rmdir(self.folder / name)
        self._receipt.unlink()

    def _name_output(self, name: str | None) -> None:
        self._named = NamedOutput(self.output, name) if name else None

    def _draft_code(self, cache: CodeCache, settings: Settings) -> list[str]:
        self._opaque = []
        if settings.repository and not os.path.lexists(self.folder / _GIT):
            copy_repository(*cache.get(settings.repository), self._draft / _GIT)
            self._opaque = [_GIT]
        source, names = cache.get(settings.code) if settings.code else (Path(), [])
        copy_files(source, names, self._draft)
        return list(names)

    def _draft_mounts(self, mounts: dict[str, str]) -> list[str]:
        """Stages links like code, so that what a script saves in the place of one is an output."""
        for name, path in mounts.items():
            # A container is given an empty folder for one that its host lacks.
            if not os.path.exists(path) or (os.path.isdir(path) and _is_empty(path)):
                raise CloudrlError(f"the mount '{name}' is missing or empty here, at {path}")
            link = self._draft / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
            os.utime(link, (staged_mtime(name),) * 2, follow_symlinks=False)
        return list(mounts)

    def _draft_fetched(
        self, backend: Backend, origins: Iterable[Sequence[str]], fetch: Fetcher
    ) -> list[str]:
        """Fetches each name from its origin, over any file of that name in the draft."""
        fetched, incoming = [], self._draft.with_name("fetching")
        for path, origin in origins:
            remove(incoming)  # of a runner that was killed
            in_s3 = origin.startswith("s3://")  # or else an archive
            found = fetch(path, origin, incoming) if in_s3 else unpack(backend, origin, incoming)
            for name in found:
                os.utime(incoming / name, (staged_mtime(name),) * 2, follow_symlinks=False)
                _move(incoming / name, self._draft / name)
                fetched.append(name)
            remove(incoming)
        return fetched

    def _write_receipt(self) -> None:
        receipt = {
            "code": list(self.code),
            "folders": self._folders,
            "inputs": list(self._inputs),
            "opaque": self._opaque,
            "output_name": self._named and self._named.name,
        }
        self._receipt.write_text(json.dumps(receipt))
        self._is_staged = True

    def _move_draft_in(self) -> set[str]:
        """Moves the draft's files in. Returns the names whose place an output has."""
        if not self.folder.exists():  # as a whole, which is far quicker than file by file
            os.rename(self._draft, self.folder)
            return set()
        hidden = {name for name in self.code if os.path.lexists(self.folder / name)}
        for name in (*self._opaque, *(self.code - hidden)):
            try:
                _move(self._draft / name, self.folder / name)
            except NotADirectoryError:
                hidden.add(name)
        return hidden

    def _walk(self, prefix: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
        """Yields each file, link, cache or opaque folder, and whether it is an output."""
        try:
            entries = list(os.scandir(os.path.join(self.folder, prefix)))
        except (FileNotFoundError, NotADirectoryError):  # the command is at work meanwhile
            return
        for entry in entries:
            name = prefix + entry.name
            if self._named and not prefix:
                if name == OUTPUT and self._named.is_linked:
                    continue
                name = self._named.as_stored(name)
            if name in self._opaque:
                yield name, False
            elif entry.is_dir(follow_symlinks=name in self._linked):
                if self._is_staged and name not in self._inputs and is_cache(entry.path):
                    yield name, False
                else:
                    yield from self._walk(name + "/", wanted)
            elif wanted(name):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    untouched = name in self.code and status.st_mtime == staged_mtime(name)
                    storable = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
                    yield name, storable and not untouched


def _is_empty(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return next(entries, None) is None


def _move(source: Path, target: Path) -> None:
    try:
        os.rename(source, target)
    except FileNotFoundError:
        os.makedirs(target.parent)
        os.rename(source, target)
