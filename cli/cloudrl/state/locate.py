"""Which store and which experiment a command means."""

import contextlib
import logging
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from cloudrl.compute.aws.stack import find_stack
from cloudrl.core.aws import AwsError, AwsNotSetUp, no_stack
from cloudrl.core.aws import region as regions
from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import FORMAT_KEY, Store
from cloudrl.spec.project import Project
from cloudrl.state.reader import StateReader
from cloudrl.state.recent import Note, notes, prefer_recorded_region, store_url
from cloudrl.state.resets import ARCHIVE_MARK, archive_name

log = logging.getLogger(__name__)


def store_from_environment() -> str | None:
    text = os.environ.get("CLOUDRL_STORE")
    return store_url(text, Path.cwd()) if text else None


def prefer_region(project: Project, given: str | None) -> None:
    """Has AWS reached in the region that a flag names, or else the project's file."""
    regions.prefer(regions.FLAG, given)
    regions.prefer(regions.KEY, project.setting("region"))


class Locator:
    """Finds experiments: where the user says, or last submitted, or in the stack's bucket."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        stack: str | None = None,
        project: str | None = None,
        region: str | None = None,
    ) -> None:
        self.project = Project.around(Path.cwd())
        self._project_name = project
        self._stack, self._region = stack, region
        with contextlib.suppress(Refused):  # a broken cloudrl.yaml must not stand in a cancel's way
            prefer_region(self.project, region)
        self._named_store = (
            store_url(os.fspath(store), Path.cwd()) if store else store_from_environment()
        )
        self._no_stack = ""
        self._not_set_up: AwsNotSetUp | None = None
        self._stores: dict[str, Store] = {}

    def open(self, name: str | None) -> StateReader:
        """Opens the named experiment, or else the latest, for a command that may change it."""
        if name and ARCHIVE_MARK in name:
            raise Refused(
                f"'{name}' names archived runs, which can only be read. "
                f"Leave out the {name[name.index(ARCHIVE_MARK) :]} to mean the experiment."
            )
        return StateReader(self._find(name), self.project.root)

    def open_to_read(self, name: str | None) -> StateReader:
        """Like `open`, for a command that only reads, and so takes an archive's name too."""
        experiment, mark, number = (name or "").partition(ARCHIVE_MARK)
        reader = self.open(experiment or None)
        if not mark:
            return reader
        reader.read()
        known = {str(each): archive_name(reader.name, each) for each in sorted(reader.archives)}
        if number not in known:
            have = ", ".join(known.values()) or "none; --reset makes one"
            raise Refused(f"There is no archive '{name}'. '{reader.name}' has {have}.")
        reader.archive = int(number)
        return reader

    def readers(self) -> list[StateReader]:
        self._prefer_latest_region()
        found = [records for store in self._nearby() for records in self._experiments(store)] or [
            records for store in self._bucket() for records in self._experiments(store)
        ]
        return [StateReader(records, self.project.root) for records in found]

    def stores(self) -> list[Store]:
        """Opens the stores that this project uses, or else the stack's bucket."""
        self._prefer_latest_region()
        in_use = (store for store in self._nearby() if store.backend.exists(FORMAT_KEY))
        return list(in_use) or list(self._bucket())

    def all_readers(self) -> list[StateReader]:
        """Opens every project's experiments, in the stores nearby and in the stack's bucket."""
        self._prefer_latest_region()
        stores = {store.url: store for store in (*self._nearby(), *self._bucket())}.values()
        if self._no_stack:
            log.warning("%s", self._no_stack.strip())
        if self._not_set_up:
            log.warning("This leaves out the stack. %s", self._not_set_up)
        return [
            StateReader(ExperimentStore(store, project, name), self.project.root)
            for store in stores
            for project in store.projects()
            if self._project_name in (None, project)
            for name in store.experiments(project)
        ]

    def _prefer_latest_region(self) -> None:
        """Has AWS reached where this folder last submitted to: to the named stack, if any."""
        of_stack = (note for note in notes(self.project) if note.stack == self._stack)
        candidates = of_stack if self._stack else self._notes
        regions.prefer(regions.RECORDED, next((n.region for n in candidates if n.region), None))

    def _find(self, name: str | None) -> ExperimentStore:
        if name:
            prefer_recorded_region(self.project, name, self._stack)
        else:
            self._prefer_latest_region()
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
                + self._no_stack
            )
        hint = did_you_mean(name, known) or " `cloudrl list` shows them all."
        raise Refused(f"There is no experiment '{name}'.{hint}")

    def _experiments(self, store: Store) -> list[ExperimentStore]:
        projects = store.projects()
        if self._project_name:
            projects = [name for name in projects if name == self._project_name]
        elif self.project.file or self.project.name in projects:
            ours = {self.project.name, *(note.project for note in self._notes)}
            is_own_store = store.url == str(self.project.local_store)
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
            configured = self.project.setting("store")
            urls = [str(self.project.local_store), *(note.store for note in self._notes)]
            urls += [store_url(configured, self.project.root)] if configured else []
            yield from {store.url: store for store in map(self._open, urls)}.values()

    def _bucket(self) -> Iterator[Store]:
        if not self._named_store:
            yield from self.stack_stores()

    def stack_stores(self) -> Iterator[Store]:
        """Yields the stack's bucket, if there is a stack."""
        try:
            stack = find_stack(self._stack or self.project.setting("stack"))
        except (AwsNotSetUp, AwsError) as error:
            if self._stack:
                raise
            if isinstance(error, AwsError):
                log.warning("%s", error)
            else:  # having no AWS account is nothing to warn of, unless the stack was asked about
                self._not_set_up = error
            return
        if stack:
            yield self._open(stack[1].store)
        else:
            self._no_stack = f" {no_stack()}"

    @cached_property
    def _notes(self) -> list[Note]:
        """The notes of submissions that agree with what the user said, latest first."""
        named = self._named_store and self._open(self._named_store).url
        return [
            note
            for note in ([] if self._stack else notes(self.project))
            if self._project_name in (None, note.project) and named in (None, note.store)
            if not (
                self._region and "://" in note.store and note.region not in (None, self._region)
            )
        ]

    def _open(self, url: str) -> Store:
        if url not in self._stores:
            self._stores[url] = Store(url)
        return self._stores[url]
