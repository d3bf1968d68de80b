"""Selects the files and folders that are the project's code."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from cloudrl.core.errors import Refused
from cloudrl.core.store.workspace import is_cache, parent_folders
from cloudrl.spec.snapshot.git import git_files
from cloudrl.spec.snapshot.rules import IGNORE_FILE, IgnoreRules, as_pattern, read_ignores

# Outside git nobody has said what is not code, so leave out what training and editors leave.
CLUTTER = GitIgnoreSpec.from_lines(
    """
    /runs/ /outputs/ /multirun/ /logs/ /videos/ wandb/ mlruns/ ray_results/ lightning_logs/
    node_modules/ .ipynb_checkpoints/ .idea/ .vscode/ .hg/ .svn/ .tox/ *.swp *~
    """.split()  # noqa: SIM905
)
_PLACEHOLDERS = (".gitkeep", ".keep")

Ignores = list[tuple[str, GitIgnoreSpec]]  # each with the folder that it applies to


class Selection:
    """Lists the files and empty folders of a project's code, by their names from its root."""

    def __init__(self, rules: IgnoreRules) -> None:
        self._rules = rules
        self._root = rules.root
        self._seen_folders: set[str] = set()

    def files(self) -> Iterator[str]:
        """Lists what git tracks or would track, less what is ignored."""
        return self._visit("", [("", CLUTTER)])

    def reincluded(self, folder: str = "") -> Iterator[str]:
        """Lists what `!` lines match, whatever git says of it."""
        rules, root = self._rules, self._root
        if not rules.may_reinclude_from(folder) or not os.access(root / folder, os.R_OK | os.X_OK):
            return
        for entry in list(os.scandir(root / folder)):
            name, is_folder = os.path.join(folder, entry.name), os.path.isdir(entry)
            is_named = rules.reincludes(name, is_folder)
            if not (is_named or is_folder) or rules.forbids(name, is_folder):
                continue
            if link_within(root, name) is not None:
                if is_named:
                    yield name
            elif not is_folder:
                if os.path.isfile(entry) and not _is_own_output_stream(root / name):
                    yield name
            elif rules.names_explicitly(name) or (
                not is_cache(entry.path) and (is_named or not entry.is_symlink())
            ):
                _refuse_loop(root, name)
                yield from self.reincluded(name)

    def empty_folders(self, files: Collection[str]) -> list[str]:
        """Lists the folders that hold none of `files`, yet that a script may expect to write into.

        A folder of ignored data is not among them: an empty one would pass for the data.
        """
        root, filled = self._root, parent_folders(files) | {""}
        folders = set(self._seen_folders)
        for name in files:
            if link_within(root, name) is not None:
                target = Path(os.path.realpath(root / name)).relative_to(root)
                folders.add(str(target if (root / target).is_dir() else target.parent))
        for parent in filled:
            for entry in list(os.scandir(root / parent)):
                name = os.path.join(parent, entry.name)
                if name not in filled and name not in files and os.path.isdir(entry):
                    folders.update(_kept_empty(root, name))
        return sorted(
            name
            for name in folders - filled - {"."}
            if os.path.isdir(root / name) and not self._rules.forbids(name, is_folder=True)
        )

    def _visit(self, prefix: str, ignores: Ignores) -> Iterator[str]:
        root, folder = self._root, self._root / prefix
        names = git_files(folder) if not prefix or (folder / ".git").exists() else None
        if names is None:
            ignores = [*ignores, (prefix, read_ignores(folder / ".gitignore"))]
            names = [
                name
                for name in os.listdir(folder)
                if not _is_ignored(prefix + name, (folder / name).is_dir(), ignores)
            ]
        for name in sorted(prefix + name.rstrip("/") for name in names):
            path, parent = root / name, os.path.dirname(name)
            if path.name in _PLACEHOLDERS or self._rules.includes_folder(parent):
                self._seen_folders.add(parent)
            if not os.path.lexists(path) or not self._rules.includes(name, path.is_dir()):
                continue
            if link_within(root, name) is not None:
                yield name
            elif path.is_dir():  # also a submodule, or a link to outside
                _refuse_loop(root, name)
                self._seen_folders.add(name)
                yield from self._visit(f"{name}/", ignores)
            elif path.is_file() and not _is_own_output_stream(path):
                yield name


def input_files(path: Path) -> tuple[list[str], list[str]]:
    """Lists the files and the empty folders below a folder, through links too."""
    files, empty = [], []
    for parent, folders, names in os.walk(path, followlinks=True):
        below = Path(parent).relative_to(path)
        for name in folders:
            _refuse_loop(path, str(below / name))
        files += [str(below / name) for name in names if os.path.isfile(Path(parent, name))]
        if not folders and not names:
            empty.append(str(below))
    return files, empty


def link_within(root: Path, name: str) -> str | None:
    """Returns the relative target of a link that stays in the project.

    Any other link is followed and its content copied: kept, it would dangle on a worker, and
    here it would let a run write outside its folder.
    """
    path = root / name
    if not path.is_symlink():
        return None
    target = Path(os.path.realpath(path))
    return os.path.relpath(target, path.parent) if target.is_relative_to(root) else None


def _kept_empty(root: Path, name: str) -> list[str]:
    """Lists a folder that has a placeholder, or the folders of a tree that has no file."""
    if any(os.path.exists(root / name / each) for each in _PLACEHOLDERS):
        return [name]
    folders = []
    for parent, _, files in os.walk(root / name):
        if files:
            return []
        folders.append(os.path.relpath(parent, root))
    return folders


def _is_ignored(name: str, is_folder: bool, ignores: Ignores) -> bool:
    for prefix, patterns in reversed(ignores):  # the nearest file with an opinion decides
        verdict = patterns.check_file(as_pattern(name.removeprefix(prefix), is_folder)).include
        if verdict is not None:
            return verdict
    return False


def _is_own_output_stream(file: Path) -> bool:
    """Tells whether this process is printing into a file, so that it changes as it is stored."""
    status = file.stat()
    return any(os.path.samestat(status, os.fstat(stream)) for stream in (1, 2))


def _refuse_loop(root: Path, name: str) -> None:
    path = root / name
    if path.is_symlink():
        above = (parent.resolve() for parent in path.parents if parent.is_relative_to(root))
        if any(parent.is_relative_to(path.resolve()) for parent in above):
            raise Refused(
                f"The link {path} leads to a folder that holds it. "
                f"Remove it, or name it in {IGNORE_FILE}."
            )
