"""Defines an archive's index, and finds the files that differ between two indexes.

An entry is "link:TARGET" or a file's SHA-256, which for an executable file follows "executable:".
In a snapshot of code, an entry may begin with SAVED or WIDER.
"""

import hashlib

from cloudrl.spec.project import FILE_NAME

Index = dict[str, str]

LINK = "link:"
EXECUTABLE = "executable:"
SAVED = "saved:"  # it is cloudrl's own --json output
WIDER = "wider:"  # a snapshot of the first format would lack it
# No file has this name. It is no part of the id, so that the same files keep the same id.
FORMAT = {"/format": "2"}

_EMPTY = hashlib.sha256().hexdigest()


def differing(before: Index, after: Index) -> set[str]:
    """Returns the names that differ between two indexes, as `stored_index` gives them."""
    names = (before.keys() | after.keys()) - FORMAT.keys()
    return {name for name in names if before.get(name) != after.get(name)}


def changed_code(before: Index, after: Index) -> set[str]:
    """Returns the names that differ, except cloudrl.yaml, Markdown and saved --json output."""

    def is_excused(name: str, one: Index, other: Index) -> bool:
        entry = one.get(name, "")
        if entry.startswith(WIDER) and name not in other:
            return bool(other) and not FORMAT.keys() <= other.keys()
        # `| tee out.json` has emptied the file by the time that the snapshot is made.
        is_unwritten = entry == _EMPTY and name.endswith(".json") and name not in other
        return (
            entry.startswith(SAVED) or is_unwritten or entry.removeprefix(WIDER) == other.get(name)
        )

    return {
        name
        for name in differing(before, after)
        if name != FILE_NAME and not name.lower().endswith((".md", ".markdown"))
        if not is_excused(name, before, after) and not is_excused(name, after, before)
    }
