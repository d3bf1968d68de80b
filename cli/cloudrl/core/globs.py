"""Matches globs against the names of a run's files."""

from __future__ import annotations

import fnmatch


def fits(glob: str, path: str) -> bool:
    """Tells whether the end of a path matches. `*` stays within a folder, and `**` does not."""
    return _fits(["**", *glob.split("/")], path.split("/"))


def fits_whole(glob: str, path: str) -> bool:
    """Tells whether the whole path matches the glob."""
    return _fits(glob.split("/"), path.split("/"))


def _fits(parts: list[str], names: list[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return not parts[1:] or _fits(parts[1:], names) or _fits(parts, names[1:])
    return fnmatch.fnmatchcase(names[0], parts[0]) and _fits(parts[1:], names[1:])
