"""Which store and which experiment a command means."""

import logging
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from cloudrl.aws import AwsError, AwsNotSetUp
from cloudrl.aws.stack import find_stack
from cloudrl.errors import Refused, did_you_mean
from cloudrl.experiment.default_name import RECENT
from cloudrl.experiment.project import STORE_FOLDER, Project
from cloudrl.model.records import decode
from cloudrl.state.ledger import Ledger
from cloudrl.store.layout import ExperimentStore
from cloudrl.store.root import Store

log = logging.getLogger(__name__)


def store_url(text: str, start: Path) -> str:
    return text if "://" in text else str(start / os.path.expanduser(text))


def store_from_environment() -> str | None:
    text = os.environ.get("CLOUDRL_STORE")
    return store_url(text, Path.cwd()) if text else None


def remember(project: Project, records: ExperimentStore) -> None:
    """Notes where an experiment was last submitted to."""
    local = Store(str(project.local_store))
    local.prepare()
    project.default_name.record(project.root, local)
    store = records.store.url
    if Path(store).is_relative_to(project.root):
        store = os.path.relpath(store, project.root)
    note = _Note(time.time(), records.name, records.project, store)
    local.write(f"{RECENT}/{records.name}.json", note)


@dataclass(frozen=True)
class _Note:
    time: float
    name: str
    project: str
    store: str  # one inside the project is relative, so that the project can be moved


class Locator:
    """Finds experiments: where the user says, or last submitted, or in the stack's bucket."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        stack: str | None = None,
        project: str | None = None,
    ) -> None:
        self._project = Project.around(Path.cwd())
        self._project_name = project
        self._stack = stack
        self._named_store = (
            store_url(os.fspath(store), Path.cwd()) if store else store_from_environment()
        )
        self._stores: dict[str, Store] = {}

    def ledger(self, name: str | None) -> Ledger:
        """Opens the named experiment, or else the latest."""
        return Ledger(self._find(name), self._project.root)

    def ledgers(self) -> list[Ledger]:
        found = [records for store in self._nearby() for records in self._experiments(store)] or [
            records for store in self._bucket() for records in self._experiments(store)
        ]
        return [Ledger(records, self._project.root) for records in found]

    def _find(self, name: str | None) -> ExperimentStore:
        for note in self._notes:
            if name in (None, note.name):
                records = ExperimentStore(self._open(note.store), note.project, note.name)
                if records.submissions():
                    return records
        known: list[str] = []
        for stores in (self._nearby, self._bucket):
            experiments = [found for store in stores() for found in self._experiments(store)]
            known += [records.name for records in experiments]
            fitting = [records for records in experiments if name in (None, records.name)]
            projects = sorted({records.project for records in fitting})
            if name and len(projects) > 1:
                raise Refused(
                    f"'{name}' is in several projects: {', '.join(projects)}. "
                    "Pick one with --project."
                )
            if fitting:
                return max(fitting, key=lambda records: max(records.submissions(), default=""))
        if name is None or not known:
            raise Refused(
                f"There is no experiment {repr(name) if name else 'yet'} in "
                f"{' or '.join(self._stores)}. Start one with `cloudrl submit`, or give --store."
            )
        hint = did_you_mean(name, known) or " `cloudrl list` shows them all."
        raise Refused(f"There is no experiment '{name}'.{hint}")

    def _experiments(self, store: Store) -> list[ExperimentStore]:
        projects = store.projects()
        if self._project_name:
            projects = [name for name in projects if name == self._project_name]
        elif self._project.file or self._project.name in projects:
            ours = {self._project.name, *(note.project for note in self._notes)}
            is_own_store = store.url == str(self._project.local_store)
            projects = [name for name in projects if name in ours or is_own_store]
        return [
            ExperimentStore(store, project, name)
            for project in projects
            for name in store.experiments(project)
        ]

    def _nearby(self) -> Iterator[Store]:
        if self._named_store:
            yield self._open(self._named_store)
        elif not self._stack:
            configured = self._project.setting("store")
            urls = [str(self._project.local_store), *(note.store for note in self._notes)]
            urls += [store_url(configured, self._project.root)] if configured else []
            yield from {store.url: store for store in map(self._open, urls)}.values()

    def _bucket(self) -> Iterator[Store]:
        if self._named_store:
            return
        try:
            stack = find_stack(self._stack or self._project.setting("stack"))
        except (AwsNotSetUp, AwsError) as error:
            if self._stack:
                raise
            if isinstance(error, AwsError):  # having no AWS account is nothing to warn of
                log.warning("%s", error)
            return
        if stack:
            yield self._open(stack[1].store)

    @cached_property
    def _notes(self) -> list[_Note]:
        """The notes of submissions that agree with what the user said, latest first."""
        if self._stack:
            return []
        local = Store(str(self._project.local_store))
        keys = (f"{RECENT}/{name}" for name in local.backend.keys(RECENT))
        notes = [
            replace(note, store=self._noted_store(note))
            for key in keys
            if (note := local.read_note(key, partial(decode, _Note)))
            and self._project_name in (None, note.project)
        ]
        if self._named_store:
            notes = [note for note in notes if note.store == self._open(self._named_store).url]
        return sorted(notes, key=lambda note: note.time, reverse=True)

    def _noted_store(self, note: _Note) -> str:
        """Finds a note's store. An older note has the whole path, from before any move or copy."""
        root, path = self._project.root, Path(note.store)
        for old_root in path.parents if path.is_absolute() else ():
            inside = path.relative_to(old_root)
            is_original = os.path.exists(old_root / STORE_FOLDER / RECENT / f"{note.name}.json")
            if (
                (is_original or not os.path.exists(old_root))
                and inside != Path(STORE_FOLDER)  # that is another project's own
                and os.path.isdir(root / inside / note.project / note.name)
            ):
                return str(root / inside)
        return store_url(note.store, root)

    def _open(self, url: str) -> Store:
        if url not in self._stores:
            self._stores[url] = Store(url)
        return self._stores[url]
