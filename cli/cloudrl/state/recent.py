"""Keeps a note in the project's `.cloudrl` of where each experiment was submitted to."""

import os
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cloudrl.core.records import decode
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Store
from cloudrl.spec.project import RECENT, STORE_FOLDER, Project


@dataclass(frozen=True)
class Note:
    time: float
    name: str
    project: str
    store: str  # one inside the project is relative, so that the project can be moved
    region: str | None = None  # of its last submission to AWS, with that one's stack
    stack: str | None = None
    earlier: list[list[str]] = field(default_factory=list)  # other stores and projects that had it


def store_url(text: str, start: Path) -> str:
    """Returns a URL as it is, and a folder's path made absolute from `start`."""
    return text if "://" in text else str(start / os.path.expanduser(text))


def remember(
    project: Project, records: ExperimentStore, region: str | None, stack: str | None
) -> None:
    """Notes where an experiment was last submitted to, and keeps where it went before."""
    local = Store(str(project.local_store))
    local.prepare()
    project.default_name.record(project.root, local)
    store = records.store.url
    if Path(store).is_relative_to(project.root):
        store = os.path.relpath(store, project.root)
    note = Note(time.time(), records.name, records.project, store, region, stack)
    if old := local.read_note(_key(records.name), partial(decode, Note)):
        places = [*old.earlier, [old.store, old.project]]
        note = replace(note, earlier=[each for each in places if each != [store, records.project]])
        note = note if region else replace(note, region=old.region, stack=old.stack)
    local.write(_key(records.name), note)


def forget_store(project: Project, name: str, url: str) -> None:
    """Drops an earlier store in which nothing of the experiment goes on any more."""
    local = Store(str(project.local_store))
    if note := local.read_note(_key(name), partial(decode, Note)):
        kept = [each for each in note.earlier if store_url(each[0], project.root) != url]
        if kept != note.earlier:
            local.write(_key(name), replace(note, earlier=kept))


def notes(project: Project) -> list[Note]:
    """Reads every experiment's note, the latest first, each with its store's whole URL."""
    local = Store(str(project.local_store))
    keys = (f"{RECENT}/{name}" for name in local.backend.keys(RECENT))
    found = filter(None, (local.read_note(key, partial(decode, Note)) for key in keys))
    resolved = (replace(note, store=_noted_store(note, project.root)) for note in found)
    return sorted(resolved, key=lambda note: note.time, reverse=True)


def recorded_region(project: Project, name: str, stack: str | None) -> str | None:
    """Returns the region that the experiment last went to, unless another stack is meant now."""
    note = Store(str(project.local_store)).read_note(_key(name), partial(decode, Note))
    return note.region if note and stack in (None, note.stack) else None


def _key(name: str) -> str:
    return f"{RECENT}/{name}.json"


def _noted_store(note: Note, root: Path) -> str:
    """Finds a note's store. An older note has the whole path, from before any move or copy."""
    path = Path(note.store)
    for old_root in path.parents if path.is_absolute() else ():
        inside = path.relative_to(old_root)
        is_original = os.path.exists(old_root / STORE_FOLDER / _key(note.name))
        if (
            (is_original or not os.path.exists(old_root))
            and inside != Path(STORE_FOLDER)  # that is another project's own
            and os.path.isdir(root / inside / note.project / note.name)
        ):
            return str(root / inside)
    return store_url(note.store, root)
