"""Explains a failure on a file or module that the project has, but that runs do not get."""

import glob
import os
import re
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.core.records import Settings
from cloudrl.core.store.layout import FILES
from cloudrl.core.store.workspace import parent_folders
from cloudrl.spec.snapshot.rules import IGNORE_FILE, IgnoreRules, including_line
from cloudrl.spec.snapshot.sensitive import how_to_pass, is_named_like_a_key

_NO_MODULE = re.compile(r"No module named '?([\w.]*\w)")
_NO_NAME = re.compile(r"cannot import name '(\w+)' from [\w ]*'([\w.]+)'")
_NO_FILE = re.compile(
    r"no such file|not ?found|not exist|n't exist|non-?existent|missing|no file"
    r"|(cannot|can't|could not|couldn't|unable to|failed to|error) (open|find|load|read)",
    re.IGNORECASE,
)
_NO_PARENT = re.compile(r"Parent directory (.+) does not exist")  # from torch.save
_QUOTED = re.compile(r"""(?<!\w)(['"`])(.+?)\1""")
_BARE_PATH = re.compile(r"""[^\s'"`:,()\[\]=]*[./][^\s'"`:,()\[\]]*\w""")
# A run's folder lies in one of these, in a folder store and on a worker.
_RUN_HOME = re.compile(r".*?/(?:runs/[0-9a-f]{16}(?:-\d+)?|run-[0-9a-f]{16})/(.+)")
_MODULE_ENDINGS = (".py", ".so", ".*.so", ".pyc", "/__init__.py", "/*.py", "/*.so")
_LEVELS_ABOVE = 2  # to look for a module in, where no repository says how far the code reaches


def shows_missing(lines: list[str]) -> bool:
    return any(sign.search(line) for line in lines for sign in (_NO_MODULE, _NO_NAME, _NO_FILE))


def how_to_include(root: Path, name: str) -> str:
    """Says why runs do not get a file or folder, named from the root, and gives the fix."""
    if _is_above(name):
        top = os.path.commonpath([root, os.path.normpath(root / name)])
        return (
            f"It lies above the project's root, {root}, and the snapshot holds only what is below. "
            f"Put cloudrl.yaml in {top} (an empty one will do) and write the command from there, "
            "or give data with --input NAME=PATH."
        )
    is_folder = os.path.isdir(root / name)
    if is_named_like_a_key(name):
        return f"A snapshot never holds keys or `.env` files. {how_to_pass(name)}"
    if IgnoreRules(root).forbids(name, is_folder):
        return "A snapshot never holds a store or `.git`. Give data with --input NAME=PATH."
    return (
        f"If it is ignored, add the line `{including_line(name, is_folder)}` to {IGNORE_FILE}, or "
        "give data with --input NAME=PATH. Then submit again."
    )


class MissingFiles:
    """Explains failures that come from a file which the project has and its snapshot lacks."""

    def __init__(self, root: Path, files: Collection[str], settings: Settings) -> None:
        self._root = root
        self._withheld, self._sources = settings.withheld, settings.sources
        self._inputs = tuple(f"{name}/" for name in (*settings.inputs, *settings.mounts))
        others = [*settings.folders, *settings.inputs, *settings.mounts]
        self._folders = parent_folders([*files, *others])
        self._held = {".", *files, *others, *self._folders}
        self._explain_once = cache(self._explain)  # many runs end in the same lines

    def explain(self, lines: list[str]) -> str | None:
        """Gives the cause and the fix, if a run's last lines name what the snapshot lacks."""
        explanations = (self._explain_once(line.replace("\0", "")) for line in reversed(lines))
        try:
            return next(filter(None, explanations), None)
        except Refused as error:  # the ignore file has been spoilt since
            return str(error)

    def _explain(self, line: str) -> str | None:
        paths = [self._name(path) for path in _paths(line)]
        folders = [*map(os.path.dirname, paths), *map(self._name, _NO_PARENT.findall(line))]
        for name in (*self._module_files(line), *paths):
            if name in self._withheld:
                top = next((each for each in self._sources if name.startswith(f"{each}/")), name)
                fix = how_to_pass(top, self._sources.get(top))
                return f"The run did not get {name}, which is or holds a secret. {fix}"
            if name not in folders and self._is_missing(name):
                return f"The run did not get {name}. {how_to_include(self._root, name)}"
        for folder in folders:
            if folder.strip("./") and self._is_missing(folder):
                if _is_above(folder):
                    return f"The run did not get {folder}. {how_to_include(self._root, folder)}"
                return (
                    f"The project has the folder {folder}, but the snapshot does not. "
                    "Put an empty .gitkeep in it and submit again, or have the script make it."
                )
        return None

    def _is_missing(self, name: str) -> bool:
        is_held = name in self._held or name.startswith(self._inputs)
        return not is_held and os.path.exists(self._root / name)

    def _name(self, path: str) -> str:
        """Turns a path in a run's output into a name from the project's root, following links."""
        if match := _RUN_HOME.match(path):
            path = os.path.relpath(match[1], FILES)
        elif os.path.isabs(path):
            return "."  # it means the same to a run
        real = Path(os.path.realpath(self._root / path))
        is_within = real.is_relative_to(self._root) and not _is_above(path)
        return str(real.relative_to(self._root)) if is_within else os.path.normpath(path)

    def _module_files(self, line: str) -> Iterator[str]:
        """Finds what in or above the project could be the module that a line misses."""
        if match := _NO_MODULE.search(line):
            module = match[1].replace(".", "/")
        elif match := _NO_NAME.search(line):
            module = f"{match[2].replace('.', '/')}/{match[1]}"
        else:
            return
        for base in self._import_roots:
            stem = os.path.normpath(os.path.join(base, module))
            for ending in _MODULE_ENDINGS:
                for name in glob.glob(glob.escape(stem) + ending, root_dir=self._root):
                    yield stem if ending.startswith("/") else name

    @cached_property
    def _import_roots(self) -> list[str]:
        parents = self._root.parents
        tops = (n for n, path in enumerate([self._root, *parents]) if os.path.exists(path / ".git"))
        levels = next(tops, _LEVELS_ABOVE)
        above = [os.path.relpath(parent, self._root) for parent in parents[:levels]]
        return [".", *sorted(self._folders), *above, *(f"{each}/src" for each in above)]


def _paths(line: str) -> list[str]:
    if not _NO_FILE.search(line) or _NO_MODULE.search(line) or line.lstrip().startswith('File "'):
        return []
    return [*(match[2] for match in _QUOTED.finditer(line)), *_BARE_PATH.findall(line)]


def _is_above(name: str) -> bool:
    return os.path.normpath(name).split("/")[0] == ".."
