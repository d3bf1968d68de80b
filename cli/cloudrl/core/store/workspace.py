"""Stages code and inputs in a run's folder, and finds the outputs: all that is new or changed."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from cloudrl.core.errors import CloudrlError
from cloudrl.core.globs import fits_whole
from cloudrl.core.outside_paths import ABOVE
from cloudrl.core.records import Settings
from cloudrl.core.store.archives import unpack
from cloudrl.core.store.backend import Backend
from cloudrl.core.store.copying import CodeCache, copy_files, copy_repository, staged_mtime
from cloudrl.core.store.inputs import Fetcher, download
from cloudrl.core.store.links import Links, repoint
from cloudrl.core.store.named_output import NamedOutput
from cloudrl.core.store.paths import remove
from cloudrl.core.store.run_folder import RunFolder

OUTPUT = "cloudrl-output"
CACHES = frozenset({"__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_CACHE_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
_GIT = ".git"


def is_cache(folder: str) -> bool:
    """Recognises caches and virtual environments, which are not code."""
    return os.path.basename(folder) in CACHES or any(
        os.access(f"{folder}/{marker}", os.F_OK) for marker in _CACHE_MARKERS
    )


def parent_folders(names: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


class Workspace:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.links = Links(self)
        self._place = RunFolder(home)
        # Says what was staged, so that the next attempt can clear up after a killed runner.
        self._receipt = home / "laid.json"
        self._draft = home / "laying"  # half a file in the folder would pass for an output
        self.code: set[str] = set()  # every file that was staged, those of inputs too
        self._folders: list[str] = []  # those that were staged empty
        self._inputs: set[str] = set()  # with the folders above them
        self._opaque: list[str] = []  # nothing in these is an output
        self._linked: set[str] = set()
        self._is_staged = False  # once it is cleared, all that is left is output
        self._output_name: str | None = None
        self._entries_walked = 0
        self.was_empty = False  # when it was staged, so that it held no earlier output
        self.size = 0  # about how many files and folders the last whole walk met

    @property
    def folder(self) -> Path:
        """The command's working folder. `path` also finds the outputs that lie above it."""
        return self._place.path

    @property
    def output(self) -> Path:
        return self.folder / OUTPUT

    @property
    def _named(self) -> NamedOutput | None:
        return NamedOutput(self.output, self._output_name) if self._output_name else None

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
            self._output_name = output_name
            self._write_receipt()
            if settings.code:  # or the command works elsewhere
                self._begin_work()
            hidden = self._move_draft_in()
            self._move_up(restored)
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
        self.was_empty = False

    def adopt_leftovers(self) -> None:
        """Reads which files an earlier runner staged here, which are not outputs."""
        self._place = RunFolder(self.home)
        # A receipt is written before anything is staged, so a cut-off one has nothing to tell.
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            receipt = json.loads(self._receipt.read_text())
            self.code, self._folders = set(receipt["code"]), receipt.get("folders", [])
            self._is_staged = True
            self._output_name = receipt.get("output_name")
            if "opaque" in receipt:
                self._inputs, self._opaque = set(receipt["inputs"]), receipt["opaque"]
            else:  # that runner did not list the inputs' files
                self._opaque = receipt["inputs"]

    def note_command_ended(self) -> None:
        """Learns that nothing more is written here, which makes later walks shorter."""
        self._place.look_above()

    def outputs(self, wanted: Callable[[str], bool] = bool) -> Iterator[str]:
        """Yields the stored name of each output that `wanted` accepts."""
        return (name for name, is_output in self._everything(wanted) if is_output)

    def kept(self) -> list[str]:
        """Lists the outputs, and the other files that links among them lead to."""
        outputs = list(dict.fromkeys(self.outputs()))
        return [*outputs, *sorted(self.links.needed(outputs))]

    def path(self, name: str) -> Path:
        """Returns where the file of a stored name lies now."""
        above, inside = self._place.above(name), self.folder / name
        return (
            above if above and (os.path.lexists(above) or not os.path.lexists(inside)) else inside
        )

    def name_of(self, real_path: str) -> str | None:
        """Returns the stored name of a place, or None if it is not the run's."""
        for name in self._linked:
            folder = os.path.realpath(self.folder / name)
            if f"{real_path}/".startswith(f"{folder}/"):
                return name + real_path[len(folder) :]
        found = self._place.name_of(real_path)
        return found and self.as_stored(found)

    def files_at(self, name: str) -> list[str]:
        """Lists the files and links at or below a stored name, whether or not they are outputs."""
        path, prefix = self.path(name), "" if name == "." else f"{name}/"
        is_own_link = name in self._linked or (name == OUTPUT and self._named)
        names = [name]
        if path.is_dir() and (is_own_link or not path.is_symlink()):
            names = [each for each, _ in self._walk(_entries(path), prefix, bool)]
        return [each for each in names if self.path(each).is_symlink() or self.path(each).is_file()]

    def glob(self, pattern: str) -> set[str]:
        """Finds the files and folders that match, by the names that they are stored under."""
        found = (os.path.relpath(each, self.folder) for each in self.folder.glob(pattern))
        above = {name for name, _ in self._above(bool)}
        above |= parent_folders(above) - {prefix[:-1] for _, prefix in self._place.levels()}
        return {*map(self.as_stored, found), *(name for name in above if fits_whole(pattern, name))}

    def as_stored(self, name: str) -> str:
        return self._named.as_stored(name) if self._named else name

    def settle(self) -> list[str]:
        """Moves the `kept` files to their stored places, mends their links, and lists them."""
        kept = self.kept()
        targets = {name: self.links.portable(name) for name in self.links.among(kept)}
        for name, target in targets.items():
            repoint(self.path(name), target)
        for name in kept:
            if self._place.above(name):
                _move(self.path(name), self.folder / name)
        if self._named:
            self._named.end()
        self._place.end_work()
        return kept

    def clear(self) -> None:
        """Deletes the staged files and caches, and leaves the `kept` files."""
        if not self._receipt.exists():
            return
        kept = set(self.settle())
        holding = parent_folders(kept)
        unwanted = [name for name, is_output in self._everything(bool) if not is_output]
        while unwanted:
            name = unwanted.pop()
            if name in holding:  # a cache that a link leads into
                unwanted += [f"{name}/{each}" for each in os.listdir(self.folder / name)]
            elif name not in kept:
                try:
                    os.unlink(f"{self.folder}/{name}")
                except OSError:  # a folder, as a rule
                    remove(self.folder / name)
        self._remove_empty([OUTPUT, *self._folders], [*self.code, *self._opaque])
        self._receipt.unlink()

    def _remove_empty(self, folders: list[str], files: list[str]) -> None:
        """Removes the empty ones among these folders and the parents of both lists."""
        for name in sorted({*folders, *parent_folders([*folders, *files])}, reverse=True):
            with contextlib.suppress(OSError):  # it holds outputs, or the command removed it
                os.rmdir(self.folder / name)

    def _begin_work(self) -> None:
        """Moves the folder to its working place, and restores the outputs that lay above it."""
        has_above = (self.folder / ABOVE).is_dir()
        names = self.files_at(".") if has_above else []
        targets = {name: self.links.leads_to(name) for name in self.links.among(names)}
        self._place.begin_work()
        self._move_up(names)
        for name, target in targets.items():
            if target:
                link = self.path(name)
                repoint(link, os.path.relpath(self.path(target), link.parent))

    def _move_up(self, names: Iterable[str]) -> None:
        """Moves the files that belong above the folder there, unless an output has their place."""
        places = {name: above for name in names if (above := self._place.above(name))}
        for name, above in places.items():
            if os.path.lexists(above):
                remove(self.folder / name)
            else:
                _move(self.folder / name, above)
        self._remove_empty([], list(places))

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
            "output_name": self._output_name,
        }
        self._receipt.write_text(json.dumps(receipt))
        self._is_staged = True

    def _move_draft_in(self) -> set[str]:
        """Moves the staged files into the folder. Returns those that an output hides."""
        if not self.folder.exists():  # as a whole, which is far quicker than file by file
            os.rename(self._draft, self.folder)
            self.was_empty = True
            return set()
        hidden = {name for name in self.code if _is_changed(self.folder / name, name)}
        for name in (*self._opaque, *(self.code - hidden)):
            try:
                _move(self._draft / name, self.folder / name)
            except NotADirectoryError:
                hidden.add(name)
        return hidden

    def _everything(self, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
        """Yields each file, link, cache or opaque folder, and whether it is an output."""
        before = self._entries_walked
        yield from self._walk(_entries(self.folder), "", wanted)
        yield from self._above(wanted)
        self.size = self._entries_walked - before

    def _above(self, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
        below = self.folder
        for folder, prefix in () if self._place.is_bare_above else self._place.levels():
            yield from self._walk(
                [e for e in _entries(folder) if e.name != below.name], prefix, wanted
            )
            below = folder

    def _walk(
        self, entries: list[os.DirEntry[str]], prefix: str, wanted: Callable[[str], bool]
    ) -> Iterator[tuple[str, bool]]:
        self._entries_walked += len(entries)
        named = None if prefix else self._named
        for entry in entries:
            name = prefix + entry.name
            if named:
                if name == OUTPUT and named.is_linked:
                    continue
                name = named.as_stored(name)
            if name in self._opaque:
                yield name, False
            elif entry.is_dir(follow_symlinks=name in self._linked):
                inner = _entries(entry.path)
                # Such a folder is deleted, so a name like `.cache` is not proof enough.
                is_marked = any(each.name in _CACHE_MARKERS for each in inner)
                if (
                    (is_marked or entry.name == "__pycache__")
                    and self._is_staged
                    and name not in self._inputs
                    and name != OUTPUT
                ):
                    yield name, False
                else:
                    yield from self._walk(inner, name + "/", wanted)
            elif wanted(name):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    storable = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
                    yield name, storable and status.st_mtime != staged_mtime(name)


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):  # the command is at work meanwhile
        return []


def _is_changed(path: Path, name: str) -> bool:
    """Tells whether something is there, other than a staged file that was kept for a link."""
    return os.path.lexists(path) and path.lstat().st_mtime != staged_mtime(name)


def _is_empty(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return next(entries, None) is None


def _move(source: Path, target: Path) -> None:
    try:
        os.rename(source, target)
    except FileNotFoundError:
        os.makedirs(target.parent)
        os.rename(source, target)
