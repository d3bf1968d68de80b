"""The files that a Dockerfile takes from its project. A build sees only these."""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from cloudrl.experiment.text_file import read_text
from cloudrl.snapshot.select import is_never_code


def context_files(dockerfile: str, root: Path) -> list[str]:
    """Those that it names, less `.dockerignore`. A whole folder never brings keys or the store."""
    ignored = _ignored(root / ".dockerignore")
    names: set[str] = set()
    for source in set(sources(dockerfile)):
        for path in [root] if source == "." else root.glob(source):
            names.update(_files(root, path, ignored))
    return sorted(names)


def _ignored(file: Path) -> Callable[[str], bool]:
    if not file.is_file():
        return lambda name: False
    from docker.utils.build import PatternMatcher  # it brings the whole SDK, which is slow

    lines = (line.strip() for line in read_text(file).splitlines())
    matcher = PatternMatcher([line for line in lines if line and not line.startswith("#")])
    return matcher.matches  # type: ignore[return-value]


def sources(dockerfile: str) -> Iterator[str]:
    """The patterns in COPY, ADD and bind mounts. One with a variable could be anything."""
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


def _files(root: Path, path: Path, ignored: Callable[[str], bool]) -> Iterator[str]:
    name = os.path.relpath(path, root)
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            if not is_never_code(root, os.path.relpath(child, root), child.is_dir()):
                yield from _files(root, child, ignored)
    elif path.is_file() and not ignored(name):
        yield name
