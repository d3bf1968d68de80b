"""Finds the runs that a pattern such as `runs/{env-id}__{algo}__{seed}__*` describes."""

import glob
import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.core.metrics.files import naturally

SEED = "seed"

_WILDCARD = re.compile(r"(\{[^{}/]*\}|(?<![^/])\*\*/|\*+|\?)")
_NAME = re.compile(r"[^\s=]+")


@dataclass(frozen=True)
class Found:
    fits: dict[Path, dict[str, str]]  # each run's folder or file, and the values in its path
    misfits: list[Path]
    ambiguous: list[Path]  # whose values could also be split another way


def find(pattern: str) -> Found:
    pattern = os.path.normpath(os.path.expanduser(pattern))
    shortest, names = _regex(pattern, lazy="?")
    longest, _ = _regex(pattern, lazy="")
    # Every level that has a wildcard is listed whole, so that what does not fit can be named.
    parts = [
        "**" if part == "**" else "*" if _WILDCARD.search(part) else glob.escape(part)
        for part in pattern.split("/")
    ]
    fits, ambiguous = {}, []
    for path in sorted(filter(os.path.exists, _listed(parts)), key=naturally):
        if match := shortest.fullmatch(path):
            fits[Path(path)] = dict(zip(names, match.groups(), strict=True))
            if (other := longest.fullmatch(path)) and other.groups() != match.groups():
                ambiguous.append(Path(path))
    # A link such as `latest` is the run that it points to.
    by_target = {path.resolve(): path for path in sorted(fits, key=lambda p: not p.is_symlink())}
    in_order = sorted(fits.items(), key=lambda fit: list(map(naturally, fit[1].values())))
    runs = {path: values for path, values in in_order if by_target[path.resolve()] == path}

    on_the_way, misfits = {above for path in fits for above in (path, *path.parents)}, set[Path]()
    for level in (n + 1 for n, part in enumerate(parts) if part in ("*", "**")):
        for folder in sorted(map(Path, filter(os.path.isdir, _listed(parts[:level])))):
            is_inside = any(above in fits or above in misfits for above in folder.parents)
            if not (folder in on_the_way or is_inside or folder.resolve() in by_target):
                misfits.add(folder)
    return Found(runs, sorted(misfits), ambiguous)


def _listed(parts: list[str]) -> list[str]:
    """Expands a glob. Python's own `**` would go round a loop of links."""
    if "**" not in parts:
        return [os.path.normpath(path) for path in glob.glob("/".join(parts))]
    at = parts.index("**")
    rest = parts[at + 1 :]
    folders = [each for top in (_listed([*parts[:at], "."])) for each in _below(top)]
    if not rest:
        return [*folders, *(path for each in folders for path in _listed([glob.escape(each), "*"]))]
    return [path for each in folders for path in _listed([glob.escape(each), *rest])]


def _below(top: str) -> Iterator[str]:
    """Yields a folder and those in it, each once, by way of as few links as can be."""
    seen, waiting, above = set(), deque([top]), Path(top).resolve().parents
    while waiting:
        folder = waiting.popleft()
        if (real := Path(folder).resolve()) in seen or real in above:
            continue
        seen.add(real)
        yield folder
        for inner in sorted(glob.glob(f"{glob.escape(folder)}/*/"), key=naturally):
            inner = os.path.normpath(inner)
            (waiting.append if os.path.islink(inner) else waiting.appendleft)(inner)


def _regex(pattern: str, lazy: str) -> tuple[re.Pattern[str], list[str]]:
    names: list[str] = []
    pieces = []
    for index, piece in enumerate(_WILDCARD.split(pattern)):
        name = piece[1:-1]
        if index % 2 == 0 and re.search("[{}]", piece):
            raise Refused(f"'{pattern}' has a brace with no partner. Write a value as {{NAME}}.")
        if index % 2 == 0:
            pieces.append(re.escape(piece))
        elif not piece.startswith("{"):
            pieces.append({"?": "[^/]", "**/": "(?:[^/]+/)*"}.get(piece, "[^/]*?"))
        elif not _NAME.fullmatch(name):
            raise Refused(f"{piece} cannot name a parameter. Write it like {{env-id}}.")
        elif name in names:
            pieces.append(f"(?P=g{names.index(name)})")
        else:
            value = r"-?\d+" if name == SEED else f"[^/]+{lazy}"
            pieces.append(f"(?P<g{len(names)}>{value})")
            names.append(name)
    return re.compile("".join(pieces), re.DOTALL), names
