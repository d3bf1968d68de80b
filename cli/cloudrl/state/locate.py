"""Finds the store and the experiment that a command means."""

import contextlib
import logging
import os
from functools import cached_property
from pathlib import Path

from cloudrl.core.aws import AwsError, AwsNotSetUp, RegionChoice
from cloudrl.core.errors import Refused, did_you_mean, listed
from cloudrl.core.store.layout import ExperimentStore, every_experiment
from cloudrl.core.store.requests import RequestStore
from cloudrl.core.store.root import Store
from cloudrl.spec.project import Project
from cloudrl.state.reader import StateReader
from cloudrl.state.recent import Note, notes, recorded_region, store_url
from cloudrl.state.resets import ARCHIVE_MARK, archive_name
from cloudrl.state.studies import Stages

log = logging.getLogger(__name__)


def store_from_environment() -> str | None:
    text = os.environ.get("CLOUDRL_STORE")
    return store_url(text, Path.cwd()) if text else None


def project_region(project: Project, flag: str | None) -> RegionChoice:
    """Returns the region of a command that is about the project, and no one experiment."""
    return RegionChoice(flag, project.setting("region"))


class NoExperiment(Refused):
    """The stores that a command would look in are empty."""


class Locator:
    """Finds experiments: where the user says, or last submitted, or in the stack's bucket.

    `region_key` stands in for the `region` key of cloudrl.yaml.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        stack: str | None = None,
        project: str | None = None,
        region: str | None = None,
        region_key: str | None = None,
    ) -> None:
        self._store, self._stack, self._project_name = store, stack, project
        self._region_flag, self._region_key = region, region_key
        self._no_stack = ""
        self._not_set_up: AwsNotSetUp | None = None
        self._stores: dict[tuple[str, RegionChoice], Store] = {}
        self._buckets: dict[RegionChoice, list[Store]] = {}
        self._with_plans: set[ExperimentStore] = set()  # which are thus known to be no studies

    @cached_property
    def project(self) -> Project:
        return Project.around(Path.cwd())

    def open(self, name: str | None) -> StateReader:
        """Opens the named experiment, or else the latest, for a command that may change it."""
        if name and ARCHIVE_MARK in name:
            raise Refused(
                f"'{name}' names archived runs, which can only be read. "
                f"Leave out the {name[name.index(ARCHIVE_MARK) :]} to mean the experiment."
            )
        return StateReader(self._find(name), self.project.root)

    def open_to_read(self, name: str | None) -> StateReader:
        """Opens an experiment, an archive such as `ppo@1` or a bundle's file, only to read it."""
        if name and os.path.isfile(name):
            from cloudrl.state.bundle import Bundle, is_bundle_name  # zipfile is slow to load

            if is_bundle_name(name):
                return StateReader(Bundle(name).records, self.project.root)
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

    def open_runs(self, name: str | None) -> StateReader:
        """Does what `open_to_read` does, and refuses a study, whose runs are its stages'."""
        reader = self.open_to_read(name)
        if stages := self.stages_of(reader):
            own = {f"{reader.name}.{it.stage}" for it in stages.parts if not it.is_search}
            names = listed(own or {it.experiment for it in stages.parts})
            raise Refused(f"'{reader.name}' is a study. Name one of its stages: {names}.")
        return reader

    def open_stages(
        self, name: str | None, stage: str | None = None
    ) -> tuple[Stages | None, list[StateReader]]:
        """Opens a study's experiments, or one stage's. For any other name it is `open_to_read`."""
        return self.parts_of(self.open_to_read(name), stage)

    def parts_of(
        self, reader: StateReader, stage: str | None = None
    ) -> tuple[Stages | None, list[StateReader]]:
        """Does what `open_stages` does, for a name that it has opened."""
        if stages := self.stages_of(reader):
            return stages, list(stages.open(stage).values())
        if stage is not None:
            raise Refused(f"'{reader.name}' has no stages. Leave out --stage.")
        return None, [reader]

    def stages_of(self, reader: StateReader) -> Stages | None:
        """Returns the stages of what it has opened, if that is a study."""
        return None if reader.records in self._with_plans else Stages.read(reader)

    def readers(self) -> list[StateReader]:
        """Opens the project's experiments in the stores nearby, or else in the stack's bucket."""
        region = self._region()
        found = self._experiments(self._nearby(region)) or self._experiments(self._bucket(region))
        return [StateReader(records, self.project.root) for records in found]

    def stores(self) -> list[Store]:
        """Opens the stores that this project uses, or else the stack's bucket."""
        region = self._region()
        in_use = [store for store in self._nearby(region) if not store.is_unused]
        return in_use or self._bucket(region)

    def all_readers(self) -> list[StateReader]:
        """Opens every project's experiments, in the stores nearby and in the stack's bucket."""
        region = self._region()
        stores = {store.url: store for store in self._nearby(region) + self._bucket(region)}
        if self._no_stack:
            log.warning("%s", self._no_stack.strip())
        if self._not_set_up:
            log.warning("This leaves out the stack. %s", self._not_set_up)
        return [
            StateReader(records, self.project.root)
            for store in stores.values()
            for records in every_experiment(store, self._project_name)
        ]

    def none_found(self, name: str | None = None) -> str:
        """Says where it has looked in vain, and what to do."""
        searched = " or ".join(dict.fromkeys(url for url, _ in self._stores))
        return (
            f"There is no experiment {repr(name) if name else 'yet'} in "
            f"{searched}. Start one with `cloudrl submit`, or give --store.{self._no_stack}"
        )

    def _region(self, name: str | None = None) -> RegionChoice:
        """Chooses the region of the named experiment, or else of this folder's last submission."""
        key = self._region_key
        with contextlib.suppress(Refused):  # a broken cloudrl.yaml must not stand in a cancel's way
            key = key or self.project.setting("region")
        if name:
            recorded = recorded_region(self.project, name, self._stack)
        else:
            of_stack = (note for note in notes(self.project) if note.stack == self._stack)
            candidates = of_stack if self._stack else self._notes
            recorded = next((note.region for note in candidates if note.region), None)
        return RegionChoice(self._region_flag, key, recorded)

    def _find(self, name: str | None) -> ExperimentStore:
        region = self._region(name)
        for note in self._notes:
            if name in (None, note.name):
                records = ExperimentStore(self._open(note.store, region), note.project, note.name)
                if self._last_plan(records) or _is_study(records):
                    return records
        known: list[str] = []
        for stores in (self._nearby, self._bucket):
            experiments = self._experiments(stores(region))
            known += [records.name for records in experiments]
            fitting = [records for records in experiments if name in (None, records.name)]
            projects = sorted({records.project for records in fitting})
            if name and len(projects) > 1:
                raise Refused(
                    f"'{name}' is in several projects: {', '.join(projects)}. "
                    "Pick one with --project."
                )
            if fitting:
                latest = max(fitting, key=self._last_plan)
                return latest if name else self._study_of(latest, fitting) or latest
            if name and (part := self._stage_named(name, experiments)):
                return part
        if name is None or not known:
            raise NoExperiment(self.none_found(name))
        hint = did_you_mean(name, known) or " `cloudrl list` shows them all."
        raise Refused(f"There is no experiment '{name}'.{hint}")

    def _last_plan(self, records: ExperimentStore) -> str:
        if last := max(records.submissions(), default=""):
            self._with_plans.add(records)
        return last

    def _stage_named(self, name: str, others: list[ExperimentStore]) -> ExperimentStore | None:
        """Finds what `STUDY.STAGE` means, where the stage is stored under other names."""
        for other in (each for each in others if name.startswith(f"{each.name}.")):
            stages = self.stages_of(StateReader(other, self.project.root))
            stage = name.removeprefix(f"{other.name}.")
            if not (stages and stage in stages.names):
                continue
            first, *more = parts = [reader.records for reader in stages.open(stage).values()]
            if more:
                raise Refused(
                    f"'{name}' has a search for each variant or task. Name one of "
                    f"{listed({it.name for it in parts})}, or give `{other.name} --stage {stage}`."
                )
            if any(each.key() == first.key() for each in others):
                return first
        return None

    def _study_of(
        self, part: ExperimentStore, others: list[ExperimentStore]
    ) -> ExperimentStore | None:
        for other in others:
            is_beside = (other.store, other.project) == (part.store, part.project)
            stages = self.stages_of(StateReader(other, self.project.root)) if is_beside else None
            if stages and part.name in stages.open():
                return other
        return None

    def _experiments(self, stores: list[Store]) -> list[ExperimentStore]:
        return [
            ExperimentStore(store, project, name)
            for store in stores
            for project in self._projects(store)
            for name in store.experiments(project)
        ]

    def _projects(self, store: Store) -> list[str]:
        """Lists the projects of a store that the command may mean."""
        projects = store.projects()
        if self._project_name:
            return [name for name in projects if name == self._project_name]
        is_own_store = store.url == str(self.project.local_store)
        if is_own_store or not (self.project.file or self.project.name in projects):
            return projects
        ours = {self.project.name, *(note.project for note in self._notes)}
        return [name for name in projects if name in ours]

    def _nearby(self, region: RegionChoice) -> list[Store]:
        """Lists the stores that are known without asking AWS for a stack."""
        if self._named_store:
            return [self._open(self._named_store, region)]
        if self._stack:
            return []
        configured = self.project.setting("store")
        urls = [str(self.project.local_store), *(note.store for note in self._notes)]
        urls += [store_url(configured, self.project.root)] if configured else []
        stores = (self._open(url, region) for url in urls)
        return list({store.url: store for store in stores}.values())

    def _bucket(self, region: RegionChoice) -> list[Store]:
        if region not in self._buckets:
            self._buckets[region] = [] if self._named_store else self.stack_stores(region)
        return self._buckets[region]

    def stack_stores(self, region: RegionChoice) -> list[Store]:
        """Returns the stack's bucket, or nothing if there is no stack."""
        from cloudrl.compute.aws.stack import find_stack  # 30 ms, which a folder's runs are spared

        try:
            stack = find_stack(self._stack or self.project.setting("stack"), region)
        except (AwsNotSetUp, AwsError) as error:
            if self._stack:
                raise
            if isinstance(error, AwsError):
                log.warning("%s", error)
            else:  # having no AWS account is nothing to warn of, unless the stack was asked about
                self._not_set_up = error
            return []
        self._no_stack = "" if stack else f" {region.no_stack()}"
        return [self._open(stack[1].store, region)] if stack else []

    @cached_property
    def _named_store(self) -> str | None:
        given = self._store and store_url(os.fspath(self._store), Path.cwd())
        return given or store_from_environment()

    @cached_property
    def _notes(self) -> list[Note]:
        """The notes of submissions that agree with what the user said, latest first."""
        named, flag = self._named_store and Store(self._named_store).url, self._region_flag
        return [
            note
            for note in ([] if self._stack else notes(self.project))
            if self._project_name in (None, note.project) and named in (None, note.store)
            if not (flag and "://" in note.store and note.region not in (None, flag))
        ]

    def _open(self, url: str, region: RegionChoice) -> Store:
        return self._stores.setdefault((url, region), Store(url, region))


def _is_study(records: ExperimentStore) -> bool:
    return any(each.policy == "study" for each in RequestStore(records).listing().values())
