"""Finds the files that a Dockerfile takes from its project. A build sees only these."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cloudrl.spec.snapshot.rules import is_never_code
from cloudrl.spec.text_file import read_text


def context_files(dockerfile: str, root: Path) -> list[str]:
    """Lists the files that a Dockerfile names, less `.dockerignore`'s and never the store."""
    names: set[str] = set()
    for pattern in set(sources(dockerfile)):
        for path in [root] if pattern == "." else root.glob(pattern):
            if path == root / pattern or not _is_passed_over(root, path):
                names.update(_files(root, path))
    if (root / ".dockerignore").is_file():
        from docker.utils.build import PatternMatcher  # it brings the whole SDK, which is slow

        lines = (line.strip() for line in read_text(root / ".dockerignore").splitlines())
        ignored = PatternMatcher([line for line in lines if line and not line.startswith("#")])
        names = {name for name in names if not ignored.matches(name)}  # type: ignore[arg-type]
    return sorted(names)


def sources(dockerfile: str) -> Iterator[str]:
    """Lists the patterns in COPY, ADD and bind mounts. One with a variable could be anything."""
    lines = (line for line in dockerfile.splitlines() if not line.lstrip().startswith("#"))
    for line in re.sub(r"\\[ \t]*\n", " ", "\n".join(lines)).splitlines():
        match = re.match(r"\s*(COPY|ADD|RUN)\s+((?:--\S+\s+)*)(.*)", line, re.IGNORECASE)
        if match:
            instruction, flags, rest = match.groups()
            named = _mounted(flags) if instruction.upper() == "RUN" else _copied(flags, rest)
            for source in named:
                # As in Docker, a path cannot climb out of the context.
                path = os.path.normpath(f"/{source}").lstrip("/")
                yield "." if not path or "$" in path else path


def _copied(flags: str, rest: str) -> list[str]:
    if "--from=" in flags:
        return []
    try:
        words = [str(word) for word in json.loads(rest)] if rest.startswith("[") else rest.split()
    except ValueError:  # a pattern that starts with a bracket
        words = rest.split()
    return [word.strip("\"'") for word in words[:-1] if not re.match(r"<<|\w+://|git@", word)]


def _mounted(flags: str) -> Iterator[str]:
    for mount in re.findall(r"--mount=(\S+)", flags):
        options = {key: value for key, _, value in (o.partition("=") for o in mount.split(","))}
        if options.get("type", "bind") == "bind" and "from" not in options:
            yield options.get("source") or options.get("src") or "."


def _is_passed_over(root: Path, match: Path) -> bool:
    """Tells whether a wildcard's match is, or lies in, a folder such as `.git` or the store."""
    folders = [*match.parents, *([match] if match.is_dir() else [])]
    below = (os.path.relpath(each, root) for each in folders if root in each.parents)
    return any(is_never_code(root, name, is_folder=True) for name in below)


def _files(root: Path, path: Path) -> Iterator[str]:
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            if not is_never_code(root, os.path.relpath(child, root), child.is_dir()):
                yield from _files(root, child)
    elif path.is_file():
        yield os.path.relpath(path, root)
