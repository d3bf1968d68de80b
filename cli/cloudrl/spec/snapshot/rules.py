"""The rules for what a snapshot leaves out by name, and what `!` lines include again."""

import os
import re
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path

from pathspec import GitIgnoreSpec

from cloudrl.core.errors import Refused
from cloudrl.core.store.root import FORMAT_KEY
from cloudrl.core.store.workspace import OUTPUT, is_cache
from cloudrl.spec.text_file import read_text

IGNORE_FILE = ".cloudrlignore"

# These are never code, even if git tracks them or a `!` line names them.
_FORBIDDEN = GitIgnoreSpec.from_lines([".git", ".cloudrl", "/cloudrl-results", f"/{OUTPUT}"])
# These are code only if a `!` line names them.
_BY_PRODUCTS = GitIgnoreSpec.from_lines(
    ["*.pyc", ".DS_Store", "*.log", "nohup.out", "cloudrl.schema.json"]
)


class IgnoreRules:
    """A project's ignore rules, for names from its root. `leave_out` beats any `!` line."""

    def __init__(self, root: Path, leave_out: Iterable[str] = ()) -> None:
        self.root = root
        self._left_out = set(leave_out)
        self.includes_folder = cache(lambda name: not name or self.includes(name, is_folder=True))

    @cached_property
    def _spec(self) -> GitIgnoreSpec:
        return read_ignores(self.root / IGNORE_FILE)

    @cached_property
    def _negations(self) -> list[str]:
        lines = _lines(self.root / IGNORE_FILE)
        return [line[1:].rstrip().rstrip("/") for line in lines if line.startswith("!")]

    def includes(self, name: str, is_folder: bool) -> bool:
        """Tells whether a name that git lists is code."""
        return (
            self.includes_folder(os.path.dirname(name))
            and name not in self._left_out
            and not self._spec.match_file(as_pattern(name, is_folder))
            and not is_never_code(self.root, name, is_folder)
        )

    def reincludes(self, name: str, is_folder: bool) -> bool:
        return self._spec.check_file(as_pattern(name, is_folder)).include is False

    def ignores_folder(self, name: str) -> bool:
        """Tells whether the ignore file names a folder as a whole."""
        return self._spec.match_file(as_pattern(name, is_folder=True))

    def forbids(self, name: str, is_folder: bool) -> bool:
        """Tells whether a name is, or lies in, a store or what is to be left out."""
        return bool(name) and (
            name in self._left_out
            or _is_forbidden(self.root, name, is_folder)
            or self.forbids(os.path.dirname(name), is_folder=True)
        )

    def names_explicitly(self, folder: str) -> bool:
        """Tells whether a `!` line has this folder's own name, not just a wildcard that fits."""
        return any(os.path.basename(folder) in line.split("/") for line in self._negations)

    def may_reinclude_from(self, folder: str) -> bool:
        """Tells whether a `!` line could match in a folder, to spare a walk through data."""
        for line in self._negations:
            parts = line.lstrip("/").split("/") if "/" in line else []
            literal = takewhile(lambda part: not re.search(r"[*?\[\\]", part), parts)
            if all(ours == its for ours, its in zip(literal, Path(folder).parts, strict=False)):
                return True
        return False


def is_never_code(root: Path, name: str, is_folder: bool) -> bool:
    """Tells whether a name is left out even if git tracks it."""
    return (
        _is_forbidden(root, name, is_folder)
        or _BY_PRODUCTS.match_file(as_pattern(name, is_folder))
        or (is_folder and is_cache(str(root / name)))
    )


def read_ignores(file: Path) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(_lines(file))
    except ValueError as error:
        raise Refused(f"{file}: {error}. Correct or remove that line.") from error


def as_pattern(name: str, is_folder: bool) -> str:
    return f"{name}/" if is_folder else name


def including_line(name: str, is_folder: bool) -> str:
    """Writes the line of the ignore file that brings a name back."""
    return "!/" + re.sub(r"[*?\[\\]", r"\\\g<0>", as_pattern(name, is_folder))


def _lines(file: Path) -> list[str]:
    return read_text(file, errors="replace").splitlines() if file.is_file() else []


def _is_forbidden(root: Path, name: str, is_folder: bool) -> bool:
    is_store = is_folder and os.path.exists(root / name / FORMAT_KEY)
    return is_store or _FORBIDDEN.match_file(as_pattern(name, is_folder))
